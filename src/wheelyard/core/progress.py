"""Progress messages and cancellation for long-running work."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

from filelock import FileLock, Timeout

from wheelyard.core.errors import WheelyardError

_current: ContextVar["Progress | None"] = ContextVar("progress", default=None)


def pause(seconds: float) -> None:
    """Sleep, or raise as soon as the current task is stopped. For code that all tasks share, and has no Progress."""
    if progress := _current.get():
        progress.sleep(seconds)
    else:
        time.sleep(seconds)


class Progress:
    def __init__(self, say: Callable[[str], None]) -> None:
        self.say = say
        self._stopped = threading.Event()
        self._reason: WheelyardError | None = None
        self._callbacks: list[Callable[[], None]] = []
        self._lock = threading.RLock()

    def stop(self, reason: WheelyardError) -> None:
        """Cancel the work, which then raises `reason`. Safe from any thread; only the first call counts."""
        with self._lock:
            if self._reason is not None:
                return
            self._reason = reason
            self._stopped.set()
            for callback in list(self._callbacks):
                callback()

    @property
    def is_stopped(self) -> bool:
        return self._stopped.is_set()

    def check(self) -> None:
        if self._reason is not None:
            raise self._reason

    def sleep(self, seconds: float) -> None:
        self._stopped.wait(seconds)
        self.check()

    @contextmanager
    def as_current(self) -> Iterator[None]:
        token = _current.set(self)
        try:
            yield
        finally:
            _current.reset(token)

    @contextmanager
    def on_stop(self, interrupt: Callable[[], None]) -> Iterator[None]:
        """Call `interrupt` if the work is stopped while the block runs."""
        with self._lock:
            self._callbacks.append(interrupt)
            if self._reason is not None:
                interrupt()
        try:
            yield
        finally:
            with self._lock:
                self._callbacks.remove(interrupt)
        self.check()

    @contextmanager
    def exclusive(self, lock_file: Path, subject: str) -> Iterator[None]:
        """Hold a file lock shared with other threads and processes. Log a message if it has to wait."""
        lock_file.parent.mkdir(parents=True, exist_ok=True)
        lock = FileLock(lock_file)
        announced = False
        while not lock.is_locked:
            self.check()
            try:
                lock.acquire(timeout=1)
            except Timeout:
                if not announced:
                    self.say(f"Waiting for {subject}, which is already being prepared")
                announced = True
        try:
            yield
        finally:
            lock.release()
