"""A job that can start before its inputs exist, so that the build does not wait for its container to start."""

import threading
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, wait
from typing import Any

from wheelyard.core.damage import with_this_watch
from wheelyard.core.errors import BuildFailedError, CancelledError
from wheelyard.images.layers import Image
from wheelyard.workers.runtime.context import BuildContext
from wheelyard.workers.sandbox.interface import Mount

# The job waits until the file `go` appears in this folder, and then reads its instructions from the other files.
# It polls, because a pipe does not cross the file share of an engine in a VM.
GATE = "/gate"


class TooSlowError(Exception):
    """The job was stopped, as it took longer than its caller would wait."""


class Standby:
    def __init__(
        self,
        context: BuildContext,
        image: Image,
        command: Sequence[str],
        mounts: Sequence[Mount],
        early: bool,
        **options: Any,
    ) -> None:
        self._parent = context
        self._context = context.in_background(context.progress.say, low_priority=early)
        self._folder = context.folders.new("gate")
        self._watch: Callable[[str], None] | None = None
        self._failure: Callable[[int], BuildFailedError] | None = None
        self._done: Future[None] = Future()
        mounts = [*mounts, Mount(self._folder, GATE)]

        def run() -> None:
            try:
                self._context.runner.run(image, command, mounts=mounts, watch=self._see, failure=self._fail, **options)
                self._done.set_result(None)
            except BaseException as error:
                self._done.set_exception(error)

        context.cleanups.callback(self.discard)
        threading.Thread(target=with_this_watch(run), name="standby").start()

    @property
    def is_waiting(self) -> bool:
        return not self._done.done()

    def prepare(self) -> None:
        """Tell the job that its input files are in place. It may work on them, but stays silent until `go`."""
        (self._folder / "prepare").touch()

    def go(
        self,
        files: Mapping[str, str],
        failure: Callable[[int], BuildFailedError],
        watch: Callable[[str], None] | None = None,
        seconds: float | None = None,
    ) -> None:
        """Give the job these files, let it run, and wait until it ends or `seconds` have passed."""
        self._failure, self._watch = failure, watch
        for name, text in files.items():
            (self._folder / name).write_text(text, "utf-8")
            (self._folder / name).chmod(0o644)
        (self._folder / "go").touch()
        with self._parent.progress.on_stop(self._stop):
            if wait([self._done], seconds).not_done:
                self.discard()
                raise TooSlowError
        self._done.result()

    def discard(self) -> None:
        self._stop()
        wait([self._done])

    def _stop(self) -> None:
        self._context.progress.stop(CancelledError())

    def _see(self, text: str) -> None:
        if self._watch:
            self._watch(text)

    def _fail(self, status: int) -> BuildFailedError:
        early = BuildFailedError("sandbox-failed", f"A sandbox ended early (exit code {status}).", "See the log above.")
        return self._failure(status) if self._failure else early
