"""Repeats each chore in a thread of its own, so that one that fails or hangs delays no other."""

import logging
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from wheelyard.service.context import Service

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Chore:
    """Every API process runs every chore, and may be killed in it. So `run` takes its work by a write transaction."""

    run: Callable[[Service], object]
    # From the end of one run to the start of the next. The first run is at start-up.
    pause_seconds: float


@contextmanager
def repeating(service: Service, chores: Iterable[Chore]) -> Iterator[None]:
    """Repeat the chores until the block ends. A run that is under way then is not waited for."""
    stopping = threading.Event()
    for chore in chores:
        threading.Thread(target=_repeat, args=(service, chore, stopping), name=chore.run.__name__, daemon=True).start()
    try:
        yield
    finally:
        stopping.set()


def _repeat(service: Service, chore: Chore, stopping: threading.Event) -> None:
    last_fault = None
    while not stopping.is_set():
        fault = None
        try:
            chore.run(service)
        except Exception as error:
            fault = f"{type(error).__name__}: {error}"
        if fault and fault != last_fault:  # or an outage of the database would fill the log
            _log.warning("The chore %s failed, and will be tried again. %s", chore.run.__name__, fault)
        last_fault = fault
        stopping.wait(chore.pause_seconds)
