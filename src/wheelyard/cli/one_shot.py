"""Runs builds in this process, with the terminal as their log and a folder as their index."""

import os
import secrets
import shutil
import traceback
from collections.abc import Callable
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path, PurePosixPath

from wheelyard.cli.folder_host import CommandGrid, FolderHost, OutputFolder
from wheelyard.cli.host_paths import HostPaths
from wheelyard.cli.output import all_skipped, print_log_line
from wheelyard.cli.signals import stop_on_signals
from wheelyard.cli.terminal import TerminalRecorder
from wheelyard.core.addresses import Address, IndexRelease, LocalPath, hide_credentials
from wheelyard.core.channels import install_command
from wheelyard.core.errors import InputError, WheelyardError, as_wheelyard_error
from wheelyard.core.files import atomic_file, sha256_of
from wheelyard.core.grids import GridRequest
from wheelyard.core.progress import Progress
from wheelyard.core.records import Build, DownloadTotals, Status, StepName, StepStatus, Task, Wheel, wheels_and_sdist
from wheelyard.core.settings import Settings
from wheelyard.core.targets import Target, cuda_of
from wheelyard.workers.lock.model import LockFile
from wheelyard.workers.lock.validation import Permissions
from wheelyard.workers.pipeline import run_build
from wheelyard.workers.runtime.resources import WorkerResources
from wheelyard.workers.runtime.work_folders import COMMAND, remove_killed_commands
from wheelyard.workers.steps.request import BuildRun, Request
from wheelyard.workers.steps.task_context import task_context
from wheelyard.workers.tasks.bundles import write_bundle
from wheelyard.workers.tasks.rebuild import load_lock, run_rebuild
from wheelyard.workers.tasks.shell import Terminal, open_shell, open_shell_for_source

OWNER = f"{COMMAND}{os.getpid()}-{secrets.token_hex(3)}"  # in containers, process ids repeat


class OneShot:
    def __init__(self, settings: Settings, out: Path) -> None:
        self.exit_code = 0
        self._resources = WorkerResources(settings)
        self._out = OutputFolder(out)
        self._progress = Progress(print_log_line)
        self._interrupted = False
        remove_killed_commands(self._resources)

    def build_all(self, request: Request, wanted: GridRequest) -> list[Build]:
        """Build each cell in turn. A failure ends the command only if the source could not be fetched."""
        stop_on_signals(self._interrupt)
        grid, builds = CommandGrid(wanted, request.target), []
        while grid.position < len(grid.cells):
            builds.append(self._build(replace(request, target=grid.target), grid))
            fetch = next(step for step in builds[-1].steps if step.name is StepName.FETCH)
            if self._interrupted or fetch.status not in (StepStatus.SUCCEEDED, StepStatus.SKIPPED):
                break
            grid.position += 1
        if all_skipped(builds):
            self.exit_code = 1
        return builds

    def _interrupt(self, reason: WheelyardError) -> None:
        self._interrupted = True
        self._progress.stop(reason)

    def rebuild(self, address: str, granted: Permissions) -> Build:
        lock_file, bundle = load_lock(address, granted, self._resources, self._progress)
        if not lock_file.wheels:
            message = "This lock comes from a failed build, so it has no wheel to compare with."
            raise InputError("bad-lock", message, "Open it with `wheelyard shell`.")
        name, target = lock_file.wheels[0].filename.partition("-")[0], lock_file.inputs.target
        recorder = self._recorder_for(None, target)

        def deliver(made: list[Path]) -> None:
            recorder.wheels.extend(self._write_rebuilt(path, lock_file, address) for path in made)

        def run() -> None:
            run_rebuild(lock_file, bundle, address, OWNER, self._resources, recorder, self._progress, deliver)

        stop_on_signals(self._interrupt)
        return self._record(1, name, recorder, lambda: target, run)

    def bundle(self, address: str, target: Path) -> None:
        """Write a bundle. Nothing is built, so the lock needs no permission for the network or an image."""
        lock_file, _ = load_lock(address, Permissions(network=True, image=True), self._resources, self._progress)
        recorder = self._recorder_for(None, lock_file.inputs.target)
        with task_context(self._resources, OWNER, recorder, self._progress) as context, atomic_file(target) as output:
            allowed = context.sources.allowed_for(lock_file.inputs.source)
            write_bundle(context, lock_file, allowed, allowed, output, for_redistribution=False)

    def shell_of_lock(self, address: str, granted: Permissions, command: str | None, terminal: Terminal) -> int:
        lock = load_lock(address, granted, self._resources, self._progress)[0].inputs
        stop_on_signals(self._interrupt)
        with task_context(self._resources, OWNER, self._recorder_for(None, lock.target), self._progress) as context:
            allowed = context.sources.allowed_for(lock.source)
            return open_shell(context, lock, allowed, allowed, command, terminal)

    def shell_of_source(self, request: Request, wanted: GridRequest, command: str | None, terminal: Terminal) -> int:
        recorder = self._recorder_for(request.ref, request.target)
        host = FolderHost(
            self._resources, self._out, recorder, str(request.address), CommandGrid(wanted, request.target)
        )
        stop_on_signals(self._interrupt)
        with task_context(self._resources, OWNER, recorder, self._progress) as context:
            return open_shell_for_source(BuildRun(request, host, context, recorder), command, terminal)

    def _recorder_for(self, ref: str | None, target: Target, paths: HostPaths | None = None) -> TerminalRecorder:
        return TerminalRecorder(ref, target, self._resources.settings.data, paths)

    def _build(self, request: Request, grid: CommandGrid) -> Build:
        address, target = request.address, request.target
        place = address.path.resolve() if isinstance(address, LocalPath) else address
        is_folder = isinstance(place, Path) and place.is_dir() and request.ref is None
        recorder = self._recorder_for(request.ref, target, HostPaths(Path(str(place))) if is_folder else None)
        host = FolderHost(self._resources, self._out, recorder, str(place), grid)
        request = replace(request, project=f"command {_family_name(place)}")

        def run() -> None:
            run_build(request, host, self._resources, recorder, self._progress)

        build = self._record(grid.position + 1, _project_name(address), recorder, lambda: grid.target, run)
        task = Task.PREFLIGHT if request.dry_run else Task.BUILD
        return build.model_copy(update={"task": task, "with_sdist": request.sdist})

    def _record(
        self,
        position: int,
        project: str,
        recorder: TerminalRecorder,
        final_target: Callable[[], Target],
        run: Callable[[], None],
    ) -> Build:
        started = datetime.now(UTC)
        self._progress = Progress(recorder.say)
        error: WheelyardError | None = None
        try:
            run()
        except Exception as exception:
            if os.environ.get("WHEELYARD_DEBUG"):
                traceback.print_exc()
            error = as_wheelyard_error(exception)
            if error.outcome is not Status.SKIPPED:
                self.exit_code = max(self.exit_code, error.exit_code)
            if plain := error.plain_diagnosis:
                recorder.facts.setdefault("diagnosis", plain)
        target = final_target()
        return Build(
            id=position,
            project=project,
            python=target.python,
            cuda=cuda_of(recorder.facts["variant"]),
            against=list(target.against),
            platform=target.platform,
            attempt=1,
            status=error.outcome if error else Status.SUCCEEDED,
            steps=list(recorder.steps.values()),
            **wheels_and_sdist(recorder.wheels),
            files=recorder.files,
            download_totals=DownloadTotals.of(recorder.facts.get("downloads", [])),
            error=error.problem if error else None,
            created_at=started,
            started_at=started,
            finished_at=datetime.now(UTC),
            **recorder.facts,
        )

    def _write_rebuilt(self, made: Path, lock_file: LockFile, address: str) -> Wheel:
        """Write a rebuilt wheel. One that differs goes into `differs/`, so that it never replaces the original."""
        sha256 = sha256_of(made)
        same = any(wheel.sha256 == sha256 for wheel in lock_file.inputs.files_with(lock_file.wheels))
        path = (self._out.path if same else self._out.path / "differs") / made.name
        with made.open("rb") as source, atomic_file(path) as file:
            shutil.copyfileobj(source, file)
        shown = {"url": path.as_uri(), "lock_url": hide_credentials(address), "size": path.stat().st_size}
        return Wheel(filename=path.name, sha256=sha256, install_command=install_command(path.name, str(path)), **shown)


def _family_name(place: Address | Path) -> str:
    """The releases of one distribution share a compiler cache."""
    return f"pypi:{place.name}" if isinstance(place, IndexRelease) else str(place)


def _project_name(address: Address) -> str:
    if isinstance(address, IndexRelease):
        return address.name
    if isinstance(address, LocalPath):
        return address.path.resolve().name
    return PurePosixPath(hide_credentials(address.url)).name.rpartition(":")[2].removesuffix(".git")
