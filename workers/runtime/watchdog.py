"""Stops a task that runs past its time limit or its disk limit."""

import math
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from wheelyard.core.errors import CancelledError, timed_out
from wheelyard.core.progress import Progress
from wheelyard.core.settings import Settings
from wheelyard.workers.runtime.disk import DiskGuard

_WATCH_SECONDS = 0.25


class Watchdog:
    def __init__(self, settings: Settings, disk: DiskGuard) -> None:
        self._disk = disk
        self._settings = settings
        self._deadline = time.monotonic() + settings.timeout_seconds

    @contextmanager
    def watching(self, progress: Progress) -> Iterator[None]:
        late, ended = timed_out(self._settings.timeout_seconds), threading.Event()

        def watch() -> None:
            while not (fault := late if time.monotonic() > self._deadline else self._disk.trouble()):
                if ended.wait(_WATCH_SECONDS):
                    return
            progress.stop(fault)

        threading.Thread(target=watch, name="limits", daemon=True).start()
        try:
            yield
        except CancelledError:
            raise
        except Exception as error:
            # A full disk makes anything fail, and in misleading ways.
            if (full := self._disk.trouble()) and full is not error:
                raise full from error
            raise
        finally:
            ended.set()

    @contextmanager
    def timing_separately(self, progress: Progress) -> Iterator[None]:
        """Give the block a time limit of its own, which stops only `progress`. The task's limit then starts again."""
        seconds = self._settings.timeout_seconds
        timer = threading.Timer(seconds, progress.stop, [timed_out(seconds)])
        self._deadline = math.inf
        timer.start()
        try:
            yield
        finally:
            timer.cancel()
            self._deadline = time.monotonic() + seconds
