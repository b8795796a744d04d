"""Reports damage to the files that Wheelyard keeps, and tracks which of them the running task relies on."""

import logging
import os
import time
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from wheelyard.core.errors import ServiceError

_log = logging.getLogger(__name__)
# Linux takes file times from a clock that advances at least this often.
_TICK_SECONDS = 0.01


class DamagedError(ServiceError):
    """A kept file is damaged or gone. Starting the work again makes it anew."""

    def __init__(self, message: str, hint: str = "Ask for the build again, which makes the file anew.") -> None:
        super().__init__("store-damaged", message, hint)


class DamageWatch:
    def __init__(self, report: Callable[[str], None]) -> None:
        self.report = report
        self.checks: dict[Hashable, Callable[[], bool]] = {}


_watch: ContextVar[DamageWatch | None] = ContextVar("damage_watch", default=None)


@contextmanager
def watching_for_damage(report: Callable[[str], None]) -> Iterator[None]:
    """Pass what the block finds damaged to `report`. The stores are shared by all tasks, so they cannot hold it."""
    token = _watch.set(DamageWatch(report))
    try:
        yield
    finally:
        _watch.reset(token)


def report_damage(message: str) -> None:
    watch = _watch.get()
    # A command prints warnings, and would show the message twice.
    _log.log(logging.INFO if watch else logging.WARNING, "%s", message)
    if watch:
        watch.report(message)


def rely_on(subject: Hashable, has_stayed_intact: Callable[[], bool]) -> None:
    if watch := _watch.get():
        watch.checks.setdefault(subject, has_stayed_intact)


def require_no_damage() -> None:
    """Check again what the task has used. Call this before a result is kept, and before the project is blamed."""
    if watch := _watch.get():
        # Every check runs, so that one restart is enough.
        damaged = [subject for subject, has_stayed_intact in list(watch.checks.items()) if not has_stayed_intact()]
        if damaged:
            raise DamagedError("A file that Wheelyard keeps was damaged or removed while the build used it.")


def fingerprint(status: os.stat_result) -> str:
    """Return a text that changes with any write to the file. A program can put the mtime back, but not the ctime."""
    return f"{status.st_ino}-{status.st_size}-{status.st_mtime_ns}-{status.st_ctime_ns}"


def wait_until_settled(changed_at_ns: int) -> None:
    """Wait until another write would get a later ctime. Some file systems count whole seconds."""
    tick = _TICK_SECONDS if changed_at_ns % 10**9 else 1 + _TICK_SECONDS
    if 0 < (left := changed_at_ns / 1e9 + tick - time.time()) <= 2 * tick:
        time.sleep(left)
