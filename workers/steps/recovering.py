"""Starts a task again when a file that Wheelyard keeps is damaged under it. The new start makes the file anew."""

from collections.abc import Callable

from wheelyard.core.errors import ServiceError
from wheelyard.core.records import StepName
from wheelyard.workers.runtime.recorder import Recorder

_MOST_RESTARTS = 3
_LOST_FILE_CODES = ("store-damaged", "input-missing")


def restart_after_damage(recorder: Recorder, task: Callable[[], None]) -> None:
    for _ in range(_MOST_RESTARTS):
        try:
            return task()
        except ServiceError as error:
            if error.code not in _LOST_FILE_CODES:
                raise
            recorder.say(f"{error.message} Starting again")
            recorder.go_back(StepName.FETCH, ())
    return task()
