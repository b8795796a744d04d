"""Makes a wheelhouse in this process, with several builds at a time."""

import time
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import replace

from wheelyard.cli.one_shot import OWNER
from wheelyard.cli.output import print_log_line
from wheelyard.cli.terminal import TerminalRecorder
from wheelyard.core.build_order import failure_of, has_ended, newly_held, startable, tools_of, unsettled
from wheelyard.core.errors import CancelledError, as_wheelyard_error
from wheelyard.core.grids import UsualGrid
from wheelyard.core.limits import MOST_ROUNDS
from wheelyard.core.progress import Progress
from wheelyard.core.records import Finding, Verdict
from wheelyard.core.targets import Target
from wheelyard.core.wheelhouses import FromSource, PackageState, PlannedPackage
from wheelyard.recipes.plans import Plan
from wheelyard.recipes.requirement_sets.model import RequirementSet
from wheelyard.wheels.artifacts import Delivery
from wheelyard.workers.pipeline import run_build
from wheelyard.workers.runtime.context import BuildContext
from wheelyard.workers.runtime.resources import WorkerResources
from wheelyard.workers.sandbox.machine import MEMORY_PER_JOB, Share, share_of
from wheelyard.workers.wheelhouses.building import PackageBuild
from wheelyard.workers.wheelhouses.planning import Planner, request_findings
from wheelyard.workers.wheelhouses.testing import check_set

_MOST_SLOTS = 16


class _QuietRecorder(TerminalRecorder):
    """Builds run side by side, so their logs go to files."""

    def _show(self, line: str) -> None:
        pass


class _PackageHost:
    learned_memory = 0

    def __init__(self, build: PackageBuild) -> None:
        self.check_name = build.check_name
        self.delivery: Delivery | None = None
        self._target = build.target

    def choose_target(self, usual: UsualGrid) -> Target:
        return self._target

    def deliver(self, delivery: Delivery) -> None:
        self.delivery = delivery

    def before_verifying(self) -> set[str]:
        return set()

    def remember_memory(self, per_job: int) -> None:
        """The same source is not built again."""

    def check_plan(self, plan: Plan) -> None:
        """There is no other machine."""

    def before_building(self, family: str, digest: str) -> None:
        """There is no other build of this source."""

    def check_verdict(self, verdict: Verdict, hashes: set[str]) -> None:
        """Nothing is verified."""


class LocalWheelhouse:
    def __init__(self, context: BuildContext, target: Target) -> None:
        self.packages: list[PlannedPackage] = []
        self.findings: list[Finding] = []
        self._context, self._target = context, target
        self._resources: WorkerResources = context.resources

    def make(self, wanted: RequirementSet, from_source: FromSource) -> None:
        """Raise if it fails. `packages` and `findings` then say how far it got."""
        self.findings = list(wanted.findings)
        planner = Planner(self._context, self._target, wanted, from_source)
        for _ in range(MOST_ROUNDS):
            self.packages = planner.plan(self.packages)
            if has_ended(self.packages):
                break
            self._build_all()
        else:
            raise unsettled()
        self.findings += request_findings(self.packages, from_source)
        if error := failure_of(self.packages):
            raise error
        check_set(self._context, self._target, wanted, self.packages, self.findings.append)

    def _build_all(self) -> None:
        machine = share_of(self._resources.settings, 1, self._resources.sandbox.capacity)
        slots = max(min(machine.cores + 1, machine.memory // (4 * MEMORY_PER_JOB), _MOST_SLOTS), 1)
        # Each may use every core: most builds use one, and the last ones would leave the others idle.
        share, running = Share(machine.cores, machine.memory // slots), set[Future[PlannedPackage]]()
        waiting = sum(each.state is PackageState.WAITING for each in self.packages)
        self._context.progress.say(f"Building {waiting} of {len(self.packages)} packages, up to {slots} at a time")
        with ThreadPoolExecutor(slots) as threads:
            while not has_ended(self.packages) and not self._context.progress.is_stopped:
                for package in startable(self.packages)[: slots - len(running)]:
                    build = PackageBuild(package, tools_of(package, self.packages), self._target.python)
                    running.add(threads.submit(self._build, package, build, share))
                    self._update(package.model_copy(update={"state": PackageState.BUILDING}))
                done, running = wait(running, return_when=FIRST_COMPLETED)
                self._update(*(each.result() for each in done))
                self._update(*newly_held(self.packages))
        self._context.progress.check()

    def _update(self, *changed: PlannedPackage) -> None:
        by_id = {package.id: package for package in changed}
        self.packages = [by_id.get(package.id, package) for package in self.packages]

    def _build(self, package: PlannedPackage, build: PackageBuild, share: Share) -> PlannedPackage:
        data, host, started = self._resources.settings.data, _PackageHost(build), time.monotonic()
        recorder = _QuietRecorder(None, build.target, data)
        progress = Progress(recorder.say)
        try:
            with self._context.progress.on_stop(lambda: progress.stop(CancelledError())):
                run_build(replace(build.request(OWNER), share=share), host, self._resources, recorder, progress)
            assert host.delivery
            built = build.record(self._resources.artifacts, host.delivery)
        except Exception as exception:
            print_log_line(f"Failed: {package}. Its log is {recorder.keep_log()}")
            return package.failed_with(as_wheelyard_error(exception), recorder.facts.get("diagnosis"))
        again = f". {built.error.message} {built.error.hint}" if built.error else ""
        print_log_line(f"Built {built} ({time.monotonic() - started:.0f} s){again}")
        return built
