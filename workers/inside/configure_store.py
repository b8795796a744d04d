"""Keeps what a configure run read, wrote and printed, and restores it."""

import hashlib
import marshal
import os
import stat
import zlib
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from wheelyard.workers.inside.ninja_order import with_changed_first
from wheelyard.workers.inside.writable_files import Listing, digest

# Holds `result`, from which the wrapper learns of a hit.
WORK = Path("/tmp/wheelyard/configure")
RESTORED = "Wheelyard restored this configure run from the cache, as nothing that it read has changed."
EPOCH = b"SOURCE_DATE_EPOCH"

_SOURCES = (".c", ".cc", ".cpp", ".cxx", ".cu")
_MOST_KEPT = 64

# What a run printed, each piece with its file descriptor.
Output = list[tuple[int, bytes]]


class Memo(NamedTuple):
    # The SHA-256 of each file that the run opened.
    read: dict[str, bytes]
    # The SOURCE_DATE_EPOCH, if the run may have used it.
    epoch: bytes | None
    # The path, mode and content of each new file, link or folder.
    written: list[tuple[str, int, bytes]]
    # Their mtimes. Those of this run are negative, and count back from its end.
    times: dict[str, int]
    output: Output


class MemoStore:
    """A memo's name is its key and the SHA-256 of its file, so a damaged one is never used."""

    def __init__(self, folder: Path, size: int) -> None:
        self._folder = folder
        self._size = size

    def find(self, key: str, epoch: bytes) -> Memo | None:
        for path in self._folder.glob(f"{key}-*"):
            with suppress(OSError):  # another build may be cleaning up
                if path.name != f"{key}-{hashlib.sha256(packed := path.read_bytes()).hexdigest()}":
                    path.unlink()
                    continue
                memo = Memo(*marshal.loads(zlib.decompress(packed)))
                if memo.epoch in (None, epoch) and all(digest(name) == then for name, then in memo.read.items()):
                    path.touch()
                    return memo
        return None

    def resized(self, listing: Listing) -> set[str]:
        """Return the files whose size is not what it was at the last call. This only decides what compiles first."""
        now = {f"{status.st_size} {path}" for path, status in listing.items() if path.endswith(_SOURCES)}
        record, then = self._folder / "sizes", now
        with suppress(OSError):
            self._folder.mkdir(exist_ok=True)
            then = set(os.fsdecode(record.read_bytes()).split("\0")) if record.exists() else now
            record.write_bytes(os.fsencode("\0".join(now)))
        return {each.partition(" ")[2] for each in now - then}

    def keep(self, key: str, memo: Memo) -> None:
        packed = zlib.compress(marshal.dumps(tuple(memo)), 1)
        self._folder.mkdir(exist_ok=True)
        (unfinished := self._folder / os.urandom(8).hex()).write_bytes(packed)
        unfinished.replace(self._folder / f"{key}-{hashlib.sha256(packed).hexdigest()}")
        room, kept = self._size, {path: path.stat() for path in self._folder.iterdir()}
        for count, path in enumerate(sorted(kept, key=lambda path: -kept[path].st_mtime_ns)):
            if (room := room - kept[path].st_size) < 0 or count >= _MOST_KEPT:
                path.unlink(missing_ok=True)


def restore(memo: Memo, changed: set[str]) -> None:
    for path, mode, content in memo.written:
        if stat.S_ISDIR(mode):
            Path(path).mkdir()
        elif stat.S_ISLNK(mode):
            Path(path).symlink_to(os.fsdecode(content))
        elif changed and path.endswith("/build.ninja"):
            Path(path).write_bytes(with_changed_first(content, str(Path(path).parent), changed))
        else:
            Path(path).write_bytes(content)
    # The file system's clock, which is behind the real one: what the build writes next must not look older.
    (mark := WORK / "result").write_text("hit\n")
    now = mark.stat().st_mtime_ns
    for path, mode, _ in reversed(memo.written):
        if not stat.S_ISLNK(mode):
            Path(path).chmod(stat.S_IMODE(mode))
        mtime = memo.times[path] + (now if memo.times[path] < 0 else 0)
        os.utime(path, ns=(mtime, mtime), follow_symlinks=False)
    show([(2, f"{RESTORED}\n".encode()), *memo.output])


def show(output: Output) -> None:
    for descriptor, text in output:
        with open(descriptor, "wb", closefd=False) as stream:
            stream.write(text)
