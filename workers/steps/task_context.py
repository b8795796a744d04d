"""Sets up the context of a task, enforces its limits, and records a diagnosis if it fails."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from wheelyard.core.damage import require_no_damage, watching_for_damage
from wheelyard.core.errors import WheelyardError, as_wheelyard_error
from wheelyard.core.progress import Progress
from wheelyard.core.records import Finding, Status
from wheelyard.core.remotes import Transport
from wheelyard.core.usage import running_build
from wheelyard.workers.diagnosis.failures import diagnose
from wheelyard.workers.lock.model import LOCK_NAME, LockFile
from wheelyard.workers.runtime.context import BuildContext
from wheelyard.workers.runtime.recorder import Recorder
from wheelyard.workers.runtime.resources import WorkerResources
from wheelyard.workers.runtime.work_folders import work_folder
from wheelyard.workers.sandbox.machine import Share


@contextmanager
def task_context(
    resources: WorkerResources,
    owner: str,
    recorder: Recorder,
    progress: Progress,
    transport: Transport | None = None,
    share: Share | None = None,
) -> Iterator[BuildContext]:
    settings = resources.process_settings
    try:
        with (
            progress.as_current(),
            watching_for_damage(lambda message: recorder.report_lasting(Finding.warning("store-damaged", message))),
            running_build(settings.data, settings.cache),
            work_folder(settings.data, owner) as root,
        ):
            context = BuildContext.create(resources, root, owner, progress, transport, share)
            try:
                with context.watchdog.watching(progress), context.cleanups:
                    yield context
            except Exception as exception:
                if not progress.is_stopped:
                    require_no_damage()
                with suppress(WheelyardError, OSError):  # the first error is the one to report
                    _record_failure(as_wheelyard_error(exception), context, recorder)
                raise
    finally:
        recorder.skip_the_rest()


def _record_failure(error: WheelyardError, context: BuildContext, recorder: Recorder) -> None:
    """For a failure of the project's, store its diagnosis, its lock so far and its tools' logs."""
    if error.outcome is not Status.FAILED:
        return
    known = context.failure
    found = diagnose(error, recorder, known)
    if found.cause == "missing-python-module" and found.recipe and known.source_has_module(found.subject or ""):
        # Do not offer a stranger's distribution that happens to have the same name.
        fix = f"The source has a {found.subject} of its own. Put its folder on the path, or make it first."
        found = found.model_copy(update={"fix": fix, "recipe": None})
    recorder.note(diagnosis=found)
    if known.lock:
        lock_file = LockFile.of(known.lock, added=known.added)
        recorder.keep_files({LOCK_NAME: lock_file.render().decode(), **known.tool_logs})
