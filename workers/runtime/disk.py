"""Keeps a task within its disk limit, and decides which task gives way when the disk runs low."""

import os
import shutil
import threading
import time
from contextlib import suppress
from pathlib import Path

from wheelyard.core.errors import BuildFailedError, ServiceError, WheelyardError
from wheelyard.core.files import disk_use, staged_file
from wheelyard.core.settings import Settings
from wheelyard.workers.runtime.work_folders import wait_for_removals
from wheelyard.workers.sandbox.machine import disk_trouble, is_disk_exhausted

_DEFAULT_SHARE = 0.85
# Measuring reads every folder, so it is given at most a fiftieth of the time, unless the free space is falling.
_PAUSE_FACTOR = 50
_SHORTEST_PAUSE_SECONDS = 5


class CrowdedOutError(ServiceError):
    """The disk was filled by something other than this task."""

    def __init__(self, detail: str) -> None:
        hint = "Free some space with `wheelyard gc`, or lower WHEELYARD_DISK_LIMIT for the builds beside it. Retry."
        super().__init__("disk-full", f"The disk is full. {detail}", hint)


class DiskGuard:
    def __init__(self, settings: Settings, folder: Path) -> None:
        self._settings = settings
        self._folder = folder
        self._checking = threading.Lock()
        self._verdict: WheelyardError | None = None
        self._used = 0
        self._free_when_measured = self._room = self._free()
        self._measure_at = time.monotonic() + _SHORTEST_PAUSE_SECONDS
        self._was_low_at_start = disk_trouble(settings) is not None
        # Any task that finds no space at all touches this file, which tells the others even if space returns at once.
        self._alarm = settings.data / "last-disk-full"
        if not self._alarm.exists():
            with staged_file(settings.data) as (_, staged):
                os.utime(staged, (0, 0))
                staged.replace(self._alarm)
        self._last_alarm = self._alarm_time()

    def trouble(self, *, exact: bool = False) -> WheelyardError | None:
        """Return why the task must stop, or None. With `exact`, a limit that was set is checked without estimates."""
        with self._checking:
            if self._verdict is None and (verdict := self._judge(exact and self._settings.disk_limit is not None)):
                # The build before this one may still be giving its space back.
                self._verdict = self._judge(must_measure=True) if wait_for_removals() else verdict
            return self._verdict

    def _judge(self, must_measure: bool) -> WheelyardError | None:
        # After a failed write, even a job that succeeds may have left files cut short.
        if exhausted := is_disk_exhausted(self._settings):
            with suppress(OSError):
                os.utime(self._alarm)
        low, free = disk_trouble(self._settings), self._free()
        estimate = self._used + self._free_when_measured - free
        is_due = self._settings.disk_limit is not None and time.monotonic() > self._measure_at
        self._room = max(self._room, free)
        if must_measure or is_due or low or estimate > self._limit:
            self._measure(free)
        if low and self._was_low_at_start:
            return CrowdedOutError(low.message.removeprefix("The disk is full. "))
        if self._used > self._limit:
            return self._over_limit()
        if low and self._is_largest():
            return low
        if exhausted or self._alarm_time() > self._last_alarm:
            return CrowdedOutError("Something else took the last space while this build ran.")
        return None

    @property
    def _limit(self) -> int:
        return self._settings.disk_limit or int(max(self._room - self._settings.disk_reserve, 0) * _DEFAULT_SHARE)

    def _measure(self, free: int) -> None:
        started = time.monotonic()
        self._used, self._free_when_measured = disk_use(self._folder), free
        self._room = max(self._room, min(free, self._free()) + self._used)
        self._measure_at = started + max((time.monotonic() - started) * _PAUSE_FACTOR, _SHORTEST_PAUSE_SECONDS)

    def _is_largest(self) -> bool:
        others = (folder for folder in self._folder.parent.iterdir() if folder != self._folder)
        return all(disk_use(folder) <= self._used for folder in others)

    def _free(self) -> int:
        return shutil.disk_usage(self._folder.parent).free

    def _alarm_time(self) -> int:
        with suppress(FileNotFoundError):
            return self._alarm.stat().st_mtime_ns
        return 0

    def _over_limit(self) -> BuildFailedError:
        used, limit = (f"{size / 2**20:,.0f} MiB" for size in (self._used, self._limit))
        if self._settings.disk_limit:
            why, hint = "WHEELYARD_DISK_LIMIT", "Raise WHEELYARD_DISK_LIMIT"
        else:
            why, hint = f"{_DEFAULT_SHARE:.0%} of the disk's free space", "Free some space with `wheelyard gc`"
        return BuildFailedError(
            "disk-limit",
            f"The build's files take {used}, which is past its disk limit of {limit} ({why}).",
            f"{hint}, or have the build write less, for example without debug information.",
        )
