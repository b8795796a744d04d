"""Runs `wheelyard wheelhouse`, and writes its result where `--out` says."""

from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from pathlib import Path

from wheelyard.cli.local_wheelhouse import LocalWheelhouse
from wheelyard.cli.one_shot import OWNER
from wheelyard.cli.output import print_log_line
from wheelyard.cli.signals import stop_on_signals
from wheelyard.cli.terminal import TerminalRecorder
from wheelyard.cli.wheelhouse_destination import Archive, Folder
from wheelyard.core.errors import WheelyardError
from wheelyard.core.progress import Progress
from wheelyard.core.records import Status
from wheelyard.core.settings import Settings
from wheelyard.core.targets import Target
from wheelyard.core.wheelhouses import FromSource, PlannedPackage, Wheelhouse
from wheelyard.recipes.requirement_sets.model import RequirementSet
from wheelyard.wheels.written_wheelhouses import LOCK_SUFFIX
from wheelyard.workers.runtime.context import BuildContext
from wheelyard.workers.runtime.resources import WorkerResources
from wheelyard.workers.runtime.work_folders import remove_killed_commands
from wheelyard.workers.wheelhouses.context import wheelhouse_context
from wheelyard.workers.wheelhouses.testing import wheel_path


def make_here(
    settings: Settings,
    file: str,
    target: Target,
    wanted: RequirementSet,
    from_source: FromSource,
    destination: Folder | Archive,
) -> tuple[Wheelhouse, int]:
    """Return the wheelhouse and the exit code. After a failure, a folder has the wheels that are ready."""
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
        made = Wheelhouse(
            id=1,
            file=file,
            python=target.python,
            platform=target.platform,
            from_source=list(from_source.names),
            status=error.outcome if error else Status.SUCCEEDED,
            packages=list(run.packages),
            findings=run.findings,
            error=error.problem if error else None,
            created_at=started,
            finished_at=datetime.now(UTC),
        )
        if destination.takes(made) and not (error and progress.is_stopped):
            made = destination.write(made, dict(_files_of(context, run.packages)))
        elif destination.path.exists():
            print_log_line(f"{destination.path} is left as it was")
    return made, error.exit_code if error else 0


def _files_of(context: BuildContext, packages: Iterable[PlannedPackage]) -> Iterator[tuple[str, Path]]:
    store = context.resources.artifacts
    for package in packages:
        if package.is_installed and package.wheel:
            yield package.wheel.filename, wheel_path(context, package)
            if package.lock_sha256 and package.lock_sha256 in store:
                yield package.wheel.filename + LOCK_SUFFIX, store.path(package.lock_sha256)
