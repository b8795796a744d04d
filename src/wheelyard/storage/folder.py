"""Storage in a folder."""

import os
import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from wheelyard.core.damage import fingerprint, wait_until_settled
from wheelyard.core.files import CHUNK, staged_file
from wheelyard.storage.interface import ChangedError, Entry


class FolderStorage:
    def __init__(self, root: Path) -> None:
        self._root = root

    def entry(self, key: str) -> Entry | None:
        try:
            status = (self._root / key).stat()
        except FileNotFoundError:
            return None
        return Entry(key, status.st_size, status.st_mtime, fingerprint(status))

    def read(self, key: str, start: int = 0, end: int | None = None, version: str | None = None) -> Iterator[bytes]:
        return _chunks((self._root / key).open("rb"), start, end, version)

    def write(self, key: str, content: Path | bytes, *, only_new: bool = False) -> None:
        path = self._root / key
        if only_new and path.exists():
            return
        if not _renew_if_same(path, content):
            self._replace(path, content, only_new=only_new)
        # Sync the folder too, or a power cut could lose a file that a database row already names.
        _sync(path.parent)

    def _replace(self, path: Path, content: Path | bytes, *, only_new: bool) -> None:
        with staged_file(path.parent) as (file, staged):
            if isinstance(content, bytes):
                file.write(content)
            else:
                with content.open("rb") as source:
                    shutil.copyfileobj(source, file, CHUNK)
            file.flush()
            os.fsync(file.fileno())
            if only_new:
                with suppress(FileExistsError):
                    os.link(staged, path)
            else:
                staged.replace(path)

    def link(self, key: str, file: Path) -> None:
        path = self._root / key
        _sync(file)
        with staged_file(path.parent) as (_, staged):
            staged.unlink()
            try:
                staged.hardlink_to(file)
            except OSError:  # it is on another file system
                self.write(key, file)
                return
            os.utime(staged)
            staged.replace(path)
        _sync(path.parent)

    def delete(self, key: str) -> None:
        (self._root / key).unlink(missing_ok=True)

    def move(self, entry: Entry, key: str) -> None:
        source, target = self._root / entry.key, self._root / key
        target.parent.mkdir(exist_ok=True)
        with suppress(FileNotFoundError):
            if fingerprint(source.stat()) == entry.version:
                source.replace(target)
                os.utime(target)

    def entries(self, folder: str) -> Iterator[Entry]:
        for parent, _, names in os.walk(self._root / folder):
            yield from filter(
                None, (self.entry(Path(parent, name).relative_to(self._root).as_posix()) for name in names)
            )

    def local_path(self, key: str) -> Path:
        return self._root / key


def _renew_if_same(path: Path, content: Path | bytes) -> bool:
    """Give a small file that already has this content a new time, which is quicker than syncing a copy."""
    with suppress(OSError):
        size = len(content) if isinstance(content, bytes) else content.stat().st_size
        if size > CHUNK or size != path.stat().st_size:
            return False
        if path.read_bytes() == (content if isinstance(content, bytes) else content.read_bytes()):
            os.utime(path)
            return True
    return False


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _chunks(file: BinaryIO, start: int, end: int | None, version: str | None) -> Iterator[bytes]:
    with file:
        if version:
            wait_until_settled(os.fstat(file.fileno()).st_ctime_ns)
        file.seek(start)
        while True:
            chunk = file.read(CHUNK if end is None else min(CHUNK, end - file.tell()))
            # Checked after the read: a write changes the ctime before it changes the content.
            if version and fingerprint(os.fstat(file.fileno())) != version:
                raise ChangedError
            if not chunk:
                return
            yield chunk
