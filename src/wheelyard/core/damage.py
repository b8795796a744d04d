"""Reports damage to the files that Wheelyard keeps, and tracks which of them the running task relies on."""

import hashlib
import logging
import os
import stat
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from pathlib import Path
from typing import ParamSpec, TypeVar

from wheelyard.core.errors import ServiceError, list_choices
from wheelyard.core.tree_listing import TreeListing

P = ParamSpec("P")
T = TypeVar("T")

_log = logging.getLogger(__name__)
# Linux takes file times from a clock that advances at least this often.
_TICK_SECONDS = 0.01
# After this long, another write gets a later ctime on any file system.
_SETTLED_NS = 3 * 10**9
_MOST_LISTINGS = 64
_listings: dict[Path, TreeListing] = {}


class DamagedError(ServiceError):
    """A kept file is damaged or gone. Starting the work again makes it anew."""

    def __init__(self, message: str, hint: str = "Ask for the build again, which makes the file anew.") -> None:
        super().__init__("store-damaged", message, hint)


class DamageWatch:
    def __init__(self, report: Callable[[str], None]) -> None:
        self.report = report
        self.checks: dict[Path, Callable[[], bool]] = {}


_watch: ContextVar[DamageWatch | None] = ContextVar("damage_watch", default=None)


@contextmanager
def watching_for_damage(report: Callable[[str], None]) -> Iterator[None]:
    """Pass what the block finds damaged to `report`. The stores are shared by all tasks, so they cannot hold it."""
    token = _watch.set(DamageWatch(report))
    try:
        yield
    finally:
        _watch.reset(token)


def with_this_watch(function: Callable[P, T]) -> Callable[P, T]:
    """Wrap a function that other threads will run as part of this task."""
    context = copy_context()

    def run(*arguments: P.args, **options: P.kwargs) -> T:
        return context.copy().run(function, *arguments, **options)

    return run


def report_damage(message: str) -> None:
    watch = _watch.get()
    # A command prints warnings, and would show the message twice.
    _log.log(logging.INFO if watch else logging.WARNING, "%s", message)
    if watch:
        watch.report(message)


def rely_on(subject: Path, has_stayed_intact: Callable[[], bool]) -> None:
    if watch := _watch.get():
        watch.checks.setdefault(subject, has_stayed_intact)


def stop_relying_on(subject: Path) -> None:
    if watch := _watch.get():
        watch.checks.pop(subject, None)


def is_relied_on(subject: Path) -> bool:
    return (watch := _watch.get()) is not None and subject in watch.checks


def require_no_damage() -> None:
    """Check again what the task has used. Call this before a result is kept, and before the project is blamed."""
    if watch := _watch.get():
        # Every check runs, so that one restart is enough.
        damaged = [str(path) for path, has_stayed_intact in list(watch.checks.items()) if not has_stayed_intact()]
        if damaged:
            raise DamagedError(f"{list_choices(damaged)} was damaged or removed while the build used it.")


def fingerprint(status: os.stat_result) -> str:
    """Return a text that changes with any write to the file. A program can put the mtime back, but not the ctime."""
    return f"{status.st_ino}-{status.st_size}-{status.st_mtime_ns}-{status.st_ctime_ns}"


def tree_fingerprint(root: Path) -> str:
    """Return a digest that changes with any write below `root`. Folders' own times are left out."""
    if (known := _listings.get(root)) and known.still_holds(root):
        return known.fingerprint
    started_ns, statuses = time.time_ns(), dict(statuses_below(root))
    lines = [
        name if stat.S_ISDIR(status.st_mode) else f"{name}\0{status.st_size} {status.st_ctime_ns}"
        for name, status in statuses.items()
    ]
    fingerprint = hashlib.sha256(os.fsencode("\0".join(lines))).hexdigest()
    if all(status.st_ctime_ns < started_ns - _SETTLED_NS for status in statuses.values()):
        _listings[root] = TreeListing.of(statuses, fingerprint)
        for oldest in list(_listings)[:-_MOST_LISTINGS]:
            _listings.pop(oldest, None)
    return fingerprint


def statuses_below(root: Path) -> Iterator[tuple[str, os.stat_result]]:
    """Yield each path below `root`, relative to it. Every build lists its whole image, so this avoids pathlib."""
    pending = [""]
    while pending:
        parent = pending.pop()
        descriptor = os.open(f"{root}/{parent}", os.O_RDONLY | os.O_DIRECTORY)
        try:
            for name in os.listdir(descriptor):  # noqa: PTH208
                status = os.lstat(name, dir_fd=descriptor)
                if stat.S_ISDIR(status.st_mode):
                    pending.append(f"{parent}{name}/")
                yield parent + name, status
        finally:
            os.close(descriptor)


def seconds_until_settled(changed_at_ns: int) -> float:
    """Return how long another write could still get the same ctime. Some file systems count whole seconds."""
    tick = _TICK_SECONDS if changed_at_ns % 10**9 else 1 + _TICK_SECONDS
    left = changed_at_ns / 1e9 + tick - time.time()
    return left if 0 < left <= 2 * tick else 0


def wait_until_settled(changed_at_ns: int) -> None:
    if left := seconds_until_settled(changed_at_ns):
        time.sleep(left)
