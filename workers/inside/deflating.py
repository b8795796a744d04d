"""Deflates a wheel's large files on several cores, or takes the result from an earlier build.

Each is one zlib stream with zipfile's settings, so the wheel has the bytes that zipfile alone would write.
"""

import hashlib
import os
import shutil
import tempfile
import zlib
from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Self

CHUNK = 1 << 20
# Smaller files take less time than handing them to a thread.
_SMALLEST = 32 << 10
# Smaller files take less time than keeping them.
_SMALLEST_KEPT = 128 << 10
_CHECKSUM_SIZE = 32


@dataclass(frozen=True)
class KeptStreams:
    """A folder of deflated files, each followed by a checksum. Any failure to use it is a miss."""

    folder: str
    size: int
    # Identifies the zlib that made them.
    compressor: str

    def entry_for(self, file: Path) -> Path:
        return Path(self.folder, _digest(self.compressor, file).hex())

    def fetch(self, entry: Path, stream: Path) -> bool:
        with suppress(OSError):
            shutil.copyfile(entry, stream)
            with stream.open("r+b") as file:
                end = file.seek(-_CHECKSUM_SIZE, os.SEEK_END)
                checksum = file.read()
                file.truncate(end)
            os.utime(entry)
            return checksum == _digest(entry.name, stream)
        return False

    def keep(self, entry: Path, stream: Path) -> None:
        with suppress(OSError), stream.open("rb") as source:
            if stream.stat().st_size + _CHECKSUM_SIZE <= self.size:
                with entry.open("wb") as target:  # whoever reads it half written has a miss
                    shutil.copyfileobj(source, target, CHUNK)
                    target.write(_digest(entry.name, stream))

    def trim(self) -> None:
        """Delete what was used longest ago, down to the size limit."""
        with suppress(OSError):
            room, entries = self.size, {entry: entry.stat() for entry in Path(self.folder).iterdir()}
            for entry in sorted(entries, key=lambda each: entries[each].st_mtime_ns, reverse=True):
                if (room := room - entries[entry].st_size) < 0:
                    entry.unlink(missing_ok=True)


def _digest(prefix: str, path: Path) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, lambda: hashlib.sha256(f"{prefix}\0".encode())).digest()


class Replay:
    """Stands for zipfile's compressor, and gives it a finished stream in pieces."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream = stream

    def compress(self, _content: bytes) -> bytes:
        return self._stream.read(CHUNK)

    def flush(self) -> bytes:
        with self._stream:
            return self._stream.read()


class Deflater:
    def __init__(self, jobs: int = 1, kept: KeptStreams | None = None) -> None:
        self._threads = ThreadPoolExecutor(jobs)
        self._kept = kept
        self._streams: dict[Path, Future[Path]] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._threads.shutdown(cancel_futures=True)
        if self._kept:
            self._kept.trim()

    def start(self, files: Iterable[Path]) -> None:
        """Begin with the largest of these files, none of which may change afterwards."""
        sizes = {file: file.stat().st_size for file in files if file not in self._streams}
        for file in sorted(sizes, key=sizes.__getitem__, reverse=True):
            if sizes[file] >= _SMALLEST:
                kept = self._kept if sizes[file] >= _SMALLEST_KEPT else None
                self._streams[file] = self._threads.submit(_deflate, file, kept)

    def replay(self, file: Path) -> Replay | None:
        """Wait for the file's stream. Return None if it is left to zipfile."""
        if (started := self._streams.pop(file, None)) is None:
            return None
        replay = Replay((stream := started.result()).open("rb"))
        stream.unlink()
        return replay


def _deflate(file: Path, kept: KeptStreams | None) -> Path:
    descriptor, name = tempfile.mkstemp(prefix="deflated-")
    os.close(descriptor)
    stream, entry = Path(name), kept.entry_for(file) if kept else None
    if kept and entry and kept.fetch(entry, stream):
        return stream
    compressor = zlib.compressobj(zlib.Z_DEFAULT_COMPRESSION, zlib.DEFLATED, -zlib.MAX_WBITS)
    with file.open("rb") as source, stream.open("wb") as target:
        while chunk := source.read(CHUNK):
            target.write(compressor.compress(chunk))
        target.write(compressor.flush())
    if kept and entry:
        kept.keep(entry, stream)
    return stream
