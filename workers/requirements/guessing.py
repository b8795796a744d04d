"""Starts a build with the requirements that its backend asked for last time, while asking the backend again.

The answer is nearly always the same, so the build need not wait for it.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from wheelyard.core.damage import with_this_watch
from wheelyard.core.errors import CancelledError, WheelyardError
from wheelyard.workers.runtime.context import BuildContext


class WrongGuessError(CancelledError):
    """The backend has failed, or asked for something else."""

    def __init__(self) -> None:
        super().__init__()
        self.message, self.hint = "The build backend's requirements changed.", "The build restarts with the new ones."


class Guess:
    def __init__(self, context: BuildContext, holds: Callable[[BuildContext], bool]) -> None:
        """`holds` asks the backend. Its output is dropped: if the guess is wrong, the backend is asked again anyway."""
        self._parent = context
        self._context = context.in_background(lambda _: None)
        self._holds = holds
        self._right = False
        self._on_wrong: Callable[[], None] | None = None
        self._thread = threading.Thread(target=with_this_watch(self._ask), name="backend-hook")
        self._begun = threading.Lock()
        context.cleanups.callback(self._abandon)

    def start_checking(self) -> None:
        if self._begun.acquire(blocking=False):
            self._thread.start()

    def confirm(self) -> None:
        self.start_checking()
        with self._parent.progress.on_stop(self._stop):
            self._thread.join()
        if not self._right:
            raise WrongGuessError

    @contextmanager
    def relied_on(self) -> Iterator[None]:
        """Stop the block's job as soon as the guess proves wrong. Its outcome counts only if the guess is right."""
        self._on_wrong = lambda: self._parent.runner.stop_job(WrongGuessError())
        try:
            yield
        except WheelyardError:
            self._parent.progress.check()
            self.confirm()
            raise
        finally:
            self._on_wrong = None
        self.confirm()

    def _ask(self) -> None:
        with suppress(WheelyardError, OSError):
            self._right = self._holds(self._context)
        if not self._right and (stop := self._on_wrong):
            stop()

    def _stop(self) -> None:
        self._context.progress.stop(CancelledError())

    def _abandon(self) -> None:
        self._stop()
        if not self._begun.acquire(blocking=False) and self._thread.ident:
            self._thread.join()
