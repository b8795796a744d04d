"""The jobs that run in the builder image: making an environment, asking the backend, and building."""

import json
import os
import re
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from wheelyard.core.archives import CheckedZip
from wheelyard.core.errors import BuildFailedError, list_choices
from wheelyard.core.timings import Timings
from wheelyard.images.layers import FILE_TIME, LayerRole, locked_layer
from wheelyard.recipes.plans import Plan
from wheelyard.workers.builder.environment import Environment, wheel_mounts
from wheelyard.workers.builder.instructions import READ_THE_LOG, Instructions, helper_command
from wheelyard.workers.builder.network import JobNetwork, job_network
from wheelyard.workers.builder.outputs import read_json, read_tool_logs, valid_wheels
from wheelyard.workers.builder.preparing import PlannedSource
from wheelyard.workers.builder.repairing import RepairJob
from wheelyard.workers.builder.setup import BuilderSetup
from wheelyard.workers.builder.timing import read_timings
from wheelyard.workers.inside.build import BEFORE_BUILD_MARK
from wheelyard.workers.inspection.survey import BuildReport, Survey
from wheelyard.workers.lock.model import Recorded
from wheelyard.workers.platforms.interface import Platform
from wheelyard.workers.runtime.context import BuildContext
from wheelyard.workers.runtime.job_runner import Failure
from wheelyard.workers.runtime.paths import ENVIRONMENT, OUTPUT, PROJECT, REQUIREMENTS, SCRIPT_FOLDER
from wheelyard.workers.sandbox.interface import Mount
from wheelyard.workers.sidecars.compiler_cache import CompilerCache
from wheelyard.workers.sources.distribution_name import name_from_setup_script
from wheelyard.workers.sources.project_files import BuildSystem

_FAILED_EXTENSION = re.compile(r'building extension "([\w.]{1,200})" failed')
_MOST_FAILED_EXTENSIONS = 50


@dataclass(frozen=True)
class RawWheels:
    """The wheels as the project's build left them."""

    planned: PlannedSource
    files: Sequence[Path]
    has_binaries: bool
    report: BuildReport
    repair_job: RepairJob
    downloads: tuple[Recorded, ...]
    # The build went on without a file that the next one may get.
    has_failed_download: bool

    def repair(self, build_tag: str | None) -> tuple[list[Path], Survey]:
        """Bundle their libraries, if they have binaries, and write each zip again in a fixed form."""
        return self.repair_job.run(self.files, self.planned, self.report, build_tag)


@dataclass(frozen=True)
class _ProjectRun:
    output: Path
    # The optional extensions that setuptools gave up on.
    failed_extensions: list[str]
    network: JobNetwork


class Builder:
    def __init__(self, context: BuildContext, setup: BuilderSetup) -> None:
        self.setup = setup
        self._image = setup.image
        self._context = context
        self._folders = context.folders

    def instructions(self, plan: Plan) -> Instructions:
        return Instructions(self.setup, plan, self._context.budget.jobs)

    def platform_mounts(self) -> list[Mount]:
        return self.setup.platform.job_mounts(self._context.runner, self._image)

    def make_environment(self, wheels: Mapping[str, Path], folder: Path, mounted: Collection[str] = ()) -> None:
        folder.mkdir()
        script = f"{SCRIPT_FOLDER}/any_python/make_environment.py"
        self._context.runner.run(
            self._image,
            [str(self._image.python), script, ENVIRONMENT, str(FILE_TIME), REQUIREMENTS],
            mounts=[
                Mount(folder, ENVIRONMENT, writable=True),
                *wheel_mounts(self._folders, wheels, mounted),
                *self.platform_mounts(),
            ],
            failure=_failure("requirements-not-installed", "The build requirements could not be installed"),
        )

    def ask_backend(
        self, tree: Path, planned: PlannedSource, system: BuildSystem, environment: Environment, product: str = "wheel"
    ) -> list[str]:
        """Return the result of the backend's get_requires_for_build_wheel, or of its hook for another `product`."""
        started = time.time() - 1  # file times are coarser than the clock
        hook = "requires" if product == "wheel" else f"{product}-requires"
        ran = self._run_project(
            planned,
            self.instructions(planned.plan).hook_script(hook, system),
            self._project_mounts(tree, planned, environment),
            self._folders.new("tmp"),
            _failure("backend-failed", f"{system.backend} failed when asked for its requirements"),
        )
        asked = read_json(ran.output, "requires.json", list[str])
        if asked is None:
            raise BuildFailedError(
                "backend-failed",
                f"{system.backend} did not answer with a list of requirements.",
                f"get_requires_for_build_{product} must return a list of strings.",
            )
        if name := name_from_setup_script(tree, planned.plan, system, started):
            self._context.on_name(name)
        return asked

    def build(
        self,
        tree: Path,
        planned: PlannedSource,
        system: BuildSystem,
        environment: Environment,
        cache: CompilerCache | None = None,
        start_other_jobs: Callable[[], None] | None = None,
        on_timings: Callable[[Timings | None], None] | None = None,
    ) -> RawWheels:
        """`start_other_jobs` is called at the build's first output, when their start can no longer delay it."""
        plan, temporary = planned.plan, self._folders.new("tmp")
        mounts = self._project_mounts(tree, planned, environment)
        maker = system.backend if plan.uses_backend else "cmake and make" if plan.cmake else "The recipe's command"
        script = self.instructions(plan).build_script(system)
        failure = _failure("build-failed", f"{maker} did not build a wheel")
        repair_job = RepairJob(self._context, self.setup, mounts, temporary, environment.wheels, cache)

        def on_first_output() -> None:
            if start_other_jobs:
                start_other_jobs()
                repair_job.start(early=True)

        try:
            ran = self._run_project(planned, script, mounts, temporary, failure, cache, on_first_output, on_timings)
            downloads = ran.network.recorded(ran.output)
        except Exception:
            repair_job.discard()
            raise
        report = read_json(ran.output, "report.json", BuildReport) or BuildReport()
        failed_modules = report.failed_modules or tuple(ran.failed_extensions[:_MOST_FAILED_EXTENSIONS])
        report = report.model_copy(update={"failed_modules": failed_modules})
        if not (wheels := valid_wheels(ran.output)):
            raise _no_wheel(plan, report)
        has_binaries = any(_has_binaries(wheel, self.setup.platform) for wheel in wheels)
        return RawWheels(
            planned, wheels, has_binaries, report, repair_job, downloads, ran.network.has_failed_download()
        )

    def build_sdist(
        self, tree: Path, planned: PlannedSource, system: BuildSystem, environment: Environment
    ) -> tuple[Path, tuple[Recorded, ...]]:
        """Return the folder in which the backend left its sdist, and what it downloaded."""
        ran = self._run_project(
            planned,
            self.instructions(planned.plan).hook_script("sdist", system),
            self._project_mounts(tree, planned, environment),
            self._folders.new("tmp"),
            _failure("backend-failed", f"{system.backend} did not build an sdist"),
        )
        return ran.output, ran.network.recorded(ran.output)

    def run_script(
        self, tree: Path, planned: PlannedSource, environment: Environment, script: str, extra: Mount, failure: Failure
    ) -> None:
        """Run a script in place of the build, with the build's mounts, variables and wrappers."""
        mounts = [*self._project_mounts(tree, planned, environment), extra]
        self._run_project(planned, script, mounts, self._folders.new("tmp"), failure)

    def _project_mounts(self, tree: Path, planned: PlannedSource, environment: Environment) -> list[Mount]:
        plan, toolchains = planned.plan, self.setup.toolchains
        supplied = (each.supply_dependencies(self._context, tree, plan, planned.dependencies) for each in toolchains)
        return [
            Mount(tree, PROJECT, writable=True),
            # A build that may download may run pip.
            *(environment.mounts_of_copy(self._folders.new("env")) if plan.may_download else environment.mounts()),
            *wheel_mounts(self._folders, environment.wheels, environment.shared_wheels),
            *(mount for mounts in supplied for mount in mounts),
            *self.platform_mounts(),
        ]

    def _run_project(
        self,
        planned: PlannedSource,
        script: str,
        mounts: Sequence[Mount],
        temporary: Path,
        failure: Failure,
        cache: CompilerCache | None = None,
        on_first_output: Callable[[], None] | None = None,
        on_timings: Callable[[Timings | None], None] | None = None,
    ) -> _ProjectRun:
        context, plan, variation = self._context, planned.plan, self._context.variation
        instructions, output = self.instructions(plan), self._folders.new("out")
        mounts = [*mounts, Mount(output, OUTPUT, writable=True)]
        network = job_network(context, self._image, planned)
        caching = None
        if cache:
            tree = next(mount.source for mount in mounts if mount.target == PROJECT)
            installed = [mount.source for mount in mounts if PurePosixPath(mount.target).is_relative_to(ENVIRONMENT)]
            cache_mounts, caching = cache.open(tree, installed, self._image)
            mounts += cache_mounts
        variables = instructions.variables(planned.source.epoch)
        if variation:
            mounts.append(variation.processor_mount(self._folders.new("processors")))
        if variation and variation.shifts_clock:
            mounts.append(context.runner.mount_of(clock := locked_layer(LayerRole.CLOCK)))
            variables |= variation.clock_variables(clock)
        arguments = {
            "project": PROJECT,
            "folder": instructions.folder,
            "env": variables,
            "wrappers": instructions.wrappers(),
            "before_build": plan.before_build and instructions.fill(plan.before_build),
            "script": script,
            "wheels": None if plan.uses_backend else [instructions.fill(glob) for glob in plan.wheels],
            "requirements": REQUIREMENTS,
            "output": OUTPUT,
            "processors": variation and variation.processors,
            "caching": caching,
            "network": plan.network,
            "nginx": network.nginx,
            "pip_for": ENVIRONMENT if plan.records_downloads else None,
        }
        failed = list[str]()

        def watch(text: str) -> None:
            nonlocal on_first_output
            if on_first_output:
                on_first_output()
                on_first_output = None
            network.watch(text)
            if 'building extension "' in text:
                failed.extend(_FAILED_EXTENSION.findall(text)[:_MOST_FAILED_EXTENSIONS])

        def explain(status: int) -> BuildFailedError:
            context.failure.in_before_build = in_before_build = os.path.lexists(output / BEFORE_BUILD_MARK)
            return network.explain(_before_build_failure(status) if in_before_build else failure(status))

        started = time.monotonic()
        try:
            with network.connected() as (network_mounts, env):
                context.runner.run(
                    self._image,
                    [*helper_command(self._image, "build"), json.dumps(arguments)],
                    mounts=[*mounts, *network_mounts],
                    env=env,
                    temporary=temporary,
                    network=plan.network,
                    watch=watch,
                    failure=explain,
                )
        finally:
            context.failure.tool_logs = read_tool_logs(output)
            if on_timings:
                on_timings(read_timings(output, time.monotonic() - started))
            if cache:
                cache.close(output)
        return _ProjectRun(output, failed, network)


def _failure(code: str, message: str) -> Failure:
    return lambda status: BuildFailedError(code, f"{message} (exit code {status}).", READ_THE_LOG)


def _before_build_failure(status: int) -> BuildFailedError:
    return BuildFailedError(
        "before-build-failed",
        f"The script that runs before the build failed (exit code {status}).",
        f"{READ_THE_LOG} It can write only to the source and to /tmp, so install with a prefix such as /tmp/prefix.",
    )


def _no_wheel(plan: Plan, report: BuildReport) -> BuildFailedError:
    if plan.uses_backend:
        hint = "Check the project's backend."
    elif report.new_wheels:
        hint = f"Correct `wheels` in the recipe. The build wrote {list_choices(report.new_wheels)}."
    else:
        hint = "Add the step that makes the wheel: a target in cmake.targets, or a line in the command."
    where = f" at {' or '.join(plan.wheels)}" if plan.wheels and not plan.uses_backend else ""
    return BuildFailedError("no-wheel", f"The build exited with code 0 but left no wheel{where}.", hint)


def _has_binaries(wheel: Path, platform: Platform) -> bool:
    try:
        with CheckedZip(wheel) as archive:
            return any(platform.is_binary(archive.open(member), member.file_size) for member in archive.infolist())
    except Exception as error:  # zipfile passes on whatever a decompressor raises
        raise BuildFailedError(
            "invalid-wheel", f"{wheel.name} cannot be read: {error}.", "Check how the project makes its wheel."
        ) from error
