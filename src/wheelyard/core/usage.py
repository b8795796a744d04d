"""Tells retention which files are in use, across all processes that share a folder.

A file's last use is its ctime, which can be updated without changing the mtime that builds see.
"""

import fcntl
import os
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from wheelyard.core.files import remove_tree, staged_file

_RUNNING = "running"
# File times are coarser than the clock.
_MARGIN_SECONDS = 0.05


@contextmanager
def locked(path: Path, how: int) -> Iterator[int]:
    descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    try:
        fcntl.flock(descriptor, how)
        yield descriptor
    finally:
        os.close(descriptor)


def use(path: Path) -> bool:
    """Mark `path` as used, and return whether it exists. Retention keeps it until all running builds have ended."""
    with suppress(OSError), locked(path, fcntl.LOCK_SH) as descriptor:
        status = os.fstat(descriptor)
        os.utime(descriptor, ns=(status.st_atime_ns, status.st_mtime_ns))
    return path.exists()


def last_use(path: Path) -> float:
    return path.lstat().st_ctime


def remove_if_unused(path: Path, since: float) -> bool:
    """Remove `path` unless it was used after `since`. It is renamed first, so nobody sees it half removed."""
    trash = path.with_name(f".staged-{uuid.uuid4().hex}")
    try:
        with locked(path, fcntl.LOCK_EX | fcntl.LOCK_NB) as descriptor:
            if os.fstat(descriptor).st_ctime >= since:
                return False
            path.rename(trash)
    except (FileNotFoundError, BlockingIOError):
        return False
    remove_tree(trash)
    return True


@contextmanager
def running_build(*folders: Path) -> Iterator[None]:
    """Register a running build in each folder, with a lock that the kernel releases if the process dies."""
    if not folders:
        yield
        return
    with staged_file(folders[0] / _RUNNING) as (file, _):
        fcntl.flock(file, fcntl.LOCK_EX)
        with running_build(*folders[1:]):
            yield


def busy_since(folder: Path) -> float:
    """Return when the oldest build still running in this folder started, or now if there is none."""
    starts = [time.time()]
    for path in (folder / _RUNNING).glob(".staged-*"):
        with suppress(FileNotFoundError):
            started = path.stat().st_mtime
            try:
                with locked(path, fcntl.LOCK_SH | fcntl.LOCK_NB):
                    if started < time.time() - 60:  # a newer file may not be locked yet
                        path.unlink()
            except BlockingIOError:
                starts.append(started)
    return min(starts) - _MARGIN_SECONDS
