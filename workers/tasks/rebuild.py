"""`wheelyard rebuild`: builds a lock that anyone may have written, and compares the wheels with its hashes."""

import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from wheelyard.core.addresses import hide_credentials, host_of, local_path_of
from wheelyard.core.damage import require_no_damage
from wheelyard.core.errors import InputError, WheelyardError
from wheelyard.core.files import sha256_of
from wheelyard.core.limits import LARGEST_LOCK
from wheelyard.core.progress import Progress
from wheelyard.core.records import StepName, Verdict
from wheelyard.core.tags import is_sdist
from wheelyard.wheels.artifacts import Artifact, read_wheel
from wheelyard.wheels.causes import Circumstances
from wheelyard.wheels.sdists import read_sdist
from wheelyard.workers.builder.setup import choose_job_count
from wheelyard.workers.downloads.listing import replayed_rows
from wheelyard.workers.lock.model import GitSource, LockFile
from wheelyard.workers.lock.reading import read_lock
from wheelyard.workers.lock.validation import Permissions, validate_lock
from wheelyard.workers.runtime.recorder import Recorder
from wheelyard.workers.runtime.resources import WorkerResources
from wheelyard.workers.steps.rebuilding import build_again, compare, gather_inputs
from wheelyard.workers.steps.recovering import restart_after_damage
from wheelyard.workers.steps.task_context import task_context
from wheelyard.workers.tasks.bundles import lock_in, supply_from


def load_lock(
    address: str, granted: Permissions, resources: WorkerResources, progress: Progress
) -> tuple[LockFile, Path | None]:
    """Load a lock from a path or URL, and validate it. Return it with its bundle's path, or None."""
    shown = hide_credentials(address)
    try:
        with (path := _as_local_file(address, None, resources, progress)).open("rb") as file:
            bundled = lock_in(path, LARGEST_LOCK + 1)
            content = bundled or file.read(LARGEST_LOCK + 1)
    except OSError as error:
        raise InputError("unreadable-file", f"{shown} cannot be read: {error.strerror}.", "Check the path.") from None
    lock_file = read_lock(content, shown)
    validate_lock(lock_file, shown, granted)
    return lock_file, path if bundled else None


def run_rebuild(
    lock_file: LockFile,
    bundle: Path | None,
    address: str,
    owner: str,
    resources: WorkerResources,
    recorder: Recorder,
    progress: Progress,
    deliver: Callable[[list[Path]], None],
) -> None:
    lock, source = lock_file.inputs, lock_file.inputs.source
    recorder.note(lock_digest=lock.digest, hermetic=lock.recipe.hermetic, downloads=replayed_rows(lock.downloads))
    if isinstance(source, GitSource):
        recorder.note(commit=source.commit, ref=source.branch)

    def rebuild() -> None:
        with task_context(resources, owner, recorder, progress) as context:
            allowed = context.sources.allowed_for(source)
            with recorder.step(StepName.FETCH):
                if bundle:
                    supply_from(bundle, context, lock)
                gather_inputs(context.sources, lock, allowed)
            with recorder.step(StepName.BUILD):
                choose_job_count(context, lock.recipe)
                made = build_again(context, lock, allowed, allowed)
                require_no_damage()
            with recorder.step(StepName.VERIFY):
                same = {sha256_of(path) for path in made}
                originals = {
                    wheel: None if wheel.sha256 in same else _original(wheel, address, resources, progress)
                    for wheel in lock.files_with(lock_file.wheels)
                }
                differences = compare(context.folders, originals, made, Circumstances(clocks=(time.time(),)))
                recorder.note(verdict=Verdict.DIFFERS if differences else Verdict.REPRODUCIBLE, differences=differences)
                deliver(made)

    restart_after_damage(recorder, rebuild)


def _original(wheel: Artifact, address: str, resources: WorkerResources, progress: Progress) -> Path | None:
    """Return the original wheel, if it lies beside the lock and has the lock's hash."""
    with suppress(WheelyardError, OSError):
        beside = f"{address.rpartition('/')[0] or '.'}/{wheel.filename}"
        if sha256_of(path := _as_local_file(beside, wheel.sha256, resources, progress)) == wheel.sha256:
            (read_sdist if is_sdist(wheel.filename) else read_wheel)(path, wheel.filename)
            return path
    return None


def _as_local_file(address: str, sha256: str | None, resources: WorkerResources, progress: Progress) -> Path:
    if address.startswith(("http://", "https://")) and host_of(address):
        return resources.downloader.store.path(resources.downloader.fetch(address, sha256, progress))
    return local_path_of(address) or Path(address)
