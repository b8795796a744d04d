"""Runs `wheelyard wheelhouse`, and writes its result into a folder."""

import shutil
from datetime import UTC, datetime
from pathlib import Path

from wheelyard.cli.local_wheelhouse import LocalWheelhouse
from wheelyard.cli.one_shot import OWNER
from wheelyard.cli.signals import stop_on_signals
from wheelyard.cli.terminal import TerminalRecorder
from wheelyard.core.errors import WheelyardError
from wheelyard.core.files import atomic_file
from wheelyard.core.progress import Progress
from wheelyard.core.records import Status
from wheelyard.core.settings import Settings
from wheelyard.core.targets import Target
from wheelyard.core.wheelhouses import FromSource, Package, PlannedPackage, Wheelhouse
from wheelyard.recipes.requirement_sets.model import RequirementSet
from wheelyard.workers.runtime.context import BuildContext
from wheelyard.workers.runtime.resources import WorkerResources
from wheelyard.workers.runtime.work_folders import remove_killed_commands
from wheelyard.workers.sources.folders import LOCK_SUFFIX
from wheelyard.workers.wheelhouses.context import wheelhouse_context
from wheelyard.workers.wheelhouses.testing import wheel_path


def make_in_folder(
    settings: Settings, file: str, target: Target, wanted: RequirementSet, from_source: FromSource, out: Path
) -> tuple[Wheelhouse, int]:
    """Return the wheelhouse and the exit code. After a failure, the folder has the wheels that are ready."""
    resources, started, error = WorkerResources(settings), datetime.now(UTC), None
    remove_killed_commands(resources)
    progress = Progress(TerminalRecorder(None, target, settings.data).say)
    stop_on_signals(progress.stop)
    with wheelhouse_context(resources, OWNER, progress) as context:
        run = LocalWheelhouse(context, target)
        try:
            run.make(wanted, from_source)
        except WheelyardError as caught:
            error = caught
        packages = [
            _written(context, each, out.absolute()) if not progress.is_stopped else each for each in run.packages
        ]
    made = Wheelhouse(
        id=1,
        file=file,
        python=target.python,
        platform=target.platform,
        from_source=list(from_source.names),
        status=error.outcome if error else Status.SUCCEEDED,
        packages=packages,
        findings=run.findings,
        error=error.problem if error else None,
        created_at=started,
        finished_at=datetime.now(UTC),
    )
    return made, error.exit_code if error else 0


def _written(context: BuildContext, package: PlannedPackage, out: Path) -> Package:
    if not (package.is_installed and package.wheel):
        return package
    path, store = out / package.wheel.filename, context.resources.artifacts
    with wheel_path(context, package).open("rb") as source, atomic_file(path) as copy:
        shutil.copyfileobj(source, copy)
    if package.lock_sha256 and package.lock_sha256 in store:
        with atomic_file(path.with_name(path.name + LOCK_SUFFIX)) as lock:
            lock.writelines(store.read(package.lock_sha256))
    return package.model_copy(update={"wheel": package.wheel.model_copy(update={"url": path.as_uri()})})
