"""Deflates a wheel's large files on several cores, or takes the result from an earlier build.

A file is cut into blocks of a fixed size, so its stream is the same for any number of cores.
"""

import hashlib
import os
import shutil
import tempfile
import zlib
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Self

from wheelyard.workers.inside.behaviour import DEFLATES_IN_BLOCKS

CHUNK = 1 << 20
# These two decide a wheel's bytes. The window is as far back as deflate can refer.
_BLOCK, _WINDOW = 1 << 20, 32 << 10
_RAW_DEFLATE = (zlib.Z_DEFAULT_COMPRESSION, zlib.DEFLATED, -zlib.MAX_WBITS)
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
        return Path(self.folder, _digest(f"{self.compressor} {DEFLATES_IN_BLOCKS}", file).hex())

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
        self._jobs = jobs
        # A file's thread waits for its blocks, so the two cannot share a pool.
        self._file_threads, self._block_threads = ThreadPoolExecutor(jobs), ThreadPoolExecutor(jobs)
        self._kept = kept
        self._streams: dict[Path, Future[Path]] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._file_threads.shutdown(cancel_futures=True)
        self._block_threads.shutdown()
        if self._kept:
            self._kept.trim()

    def start(self, files: Iterable[Path]) -> None:
        """Begin with the largest of these files, none of which may change afterwards."""
        sizes = {file: file.stat().st_size for file in files if file not in self._streams}
        for file in sorted(sizes, key=sizes.__getitem__, reverse=True):
            if sizes[file] >= _SMALLEST:
                kept = self._kept if sizes[file] >= _SMALLEST_KEPT else None
                self._streams[file] = self._file_threads.submit(self._deflate, file, kept)

    def replay(self, file: Path) -> Replay | None:
        """Wait for the file's stream. Return None if it is left to zipfile."""
        if (started := self._streams.pop(file, None)) is None:
            return None
        replay = Replay((stream := started.result()).open("rb"))
        stream.unlink()
        return replay

    def _deflate(self, file: Path, kept: KeptStreams | None) -> Path:
        descriptor, name = tempfile.mkstemp(prefix="deflated-")
        os.close(descriptor)
        stream, entry = Path(name), kept.entry_for(file) if kept else None
        if kept and entry and kept.fetch(entry, stream):
            return stream
        with file.open("rb") as source, stream.open("wb") as target:
            target.writelines(self._in_blocks(source) if DEFLATES_IN_BLOCKS else _in_one_pass(source))
        if kept and entry:
            kept.keep(entry, stream)
        return stream

    def _in_blocks(self, source: IO[bytes]) -> Iterator[bytes]:
        running, before, block = deque[Future[bytes]](), b"", source.read(_BLOCK)
        while block:
            following = source.read(_BLOCK)
            running.append(self._block_threads.submit(_deflate_block, block, before, is_last=not following))
            before, block = block[-_WINDOW:], following
            if len(running) > self._jobs:
                yield running.popleft().result()
        yield from (each.result() for each in running)


def _deflate_block(block: bytes, before: bytes, *, is_last: bool) -> bytes:
    """A sync flush ends on a whole byte, so the blocks join into one ordinary stream."""
    compressor = zlib.compressobj(*_RAW_DEFLATE, zdict=before)
    return compressor.compress(block) + compressor.flush(zlib.Z_FINISH if is_last else zlib.Z_SYNC_FLUSH)


def _in_one_pass(source: IO[bytes]) -> Iterator[bytes]:
    """Yield the bytes that zipfile would write."""
    compressor = zlib.compressobj(*_RAW_DEFLATE)
    while chunk := source.read(CHUNK):
        yield compressor.compress(chunk)
    yield compressor.flush()
