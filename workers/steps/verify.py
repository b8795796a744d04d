"""The verify step: build the lock again as another machine would, and compare the wheels."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from wheelyard.core.addresses import AllowedAddresses
from wheelyard.core.damage import require_no_damage
from wheelyard.core.errors import WheelyardError
from wheelyard.core.files import remove_tree
from wheelyard.core.records import Difference, StepName, Verdict
from wheelyard.wheels.artifacts import Artifact
from wheelyard.wheels.causes import Cause, Circumstances
from wheelyard.workers.lock.model import Lock, PassedTest
from wheelyard.workers.runtime.build_cache import CachedBuild, Origin
from wheelyard.workers.runtime.context import BuildContext
from wheelyard.workers.runtime.recorder import Recorder
from wheelyard.workers.runtime.variation import Variation, order_follows_creation
from wheelyard.workers.sandbox.interface import HOSTNAME
from wheelyard.workers.sandbox.machine import whole_machine
from wheelyard.workers.steps.preflight import CheckedSource
from wheelyard.workers.steps.publish import keeping_rejected_wheels
from wheelyard.workers.steps.rebuilding import build_again, compare
from wheelyard.workers.steps.request import BuildRun
from wheelyard.workers.toolchains.registry import TOOLCHAINS

_MAY_COME_FROM_THE_CLOCK = ("build-failed", "before-build-failed", "backend-failed")


@dataclass(frozen=True)
class Verification:
    verdict: Verdict
    differences: list[Difference]
    varied: list[str]
    not_varied: list[str]
    # Why the second build failed, if it did.
    error: WheelyardError | None = None

    def record(self, recorder: Recorder) -> None:
        recorder.note(
            verdict=self.verdict, differences=self.differences, varied=self.varied, not_varied=self.not_varied
        )
        recorder.say(f"Verdict: {self.verdict}")


def verify_wheels(
    run: BuildRun, source: CheckedSource, lock: Lock, built: CachedBuild, passed: PassedTest | None
) -> None:
    other_machines = run.host.before_verifying()
    with run.recorder.step(StepName.VERIFY):
        wheels = {wheel: run.context.resources.artifacts.path(wheel.sha256) for wheel in lock.files_with(built.wheels)}
        remove_tree(source.fetched.tree.path)
        allowed = (source.fetched.allowed, source.preflight.planned.allowed)
        found = SecondBuild(run.context, lock, wheels, built.origin, other_machines, *allowed).verify()
        found.record(run.recorder)
        with keeping_rejected_wheels(run, source.fetched, lock, built, passed):
            run.host.check_verdict(found.verdict, {wheel.sha256 for wheel in wheels})


@dataclass(frozen=True)
class SecondBuild:
    context: BuildContext
    lock: Lock
    wheels: Mapping[Artifact, Path]
    # How the first build ran, if that is known.
    origin: Origin | None
    # The machines that other workers run on now. An id that none of them has may be this one's before a reboot.
    other_machines: set[str]
    allowed: AllowedAddresses
    allowed_downloads: AllowedAddresses | None

    def verify(self) -> Verification:
        """Shift the clock where that is safe: it makes certificates look expired, and stalls some compilers."""
        if not (self.lock.recipe.network or any(each.stalls_on_a_shifted_clock(self.lock) for each in TOOLCHAINS)):
            found = self._build_and_compare(self._variation(shifts_clock=True))
            if found.error is None or found.error.code not in _MAY_COME_FROM_THE_CLOCK:
                return found
            self.context.progress.say(
                "The second build failed with its clock shifted, and runs again with the real one"
            )
        return self._build_and_compare(self._variation(shifts_clock=False))

    def _variation(self, *, shifts_clock: bool) -> Variation:
        """Choose a job count and a processor count that differ from the first build's, as far as memory allows."""
        budget, origin = self.context.budget, self.origin
        if origin and origin.jobs != budget.jobs:
            jobs = budget.jobs
        elif budget.jobs > 1:
            jobs = budget.jobs - 1
        else:
            jobs = 1 if budget.short_of_memory else 2
        processors = min(jobs, whole_machine().cores - 1) or 2
        if origin and origin.processors == processors:
            processors += 1
        return Variation(jobs=jobs, shifts_clock=shifts_clock, processors=processors)

    def _what_differs(self, variation: Variation) -> dict[str, bool]:
        origin, plan = self.origin, self.lock.recipe
        unshifted = [program for toolchain in TOOLCHAINS for program in toolchain.programs_on_the_real_clock(plan)]
        return {
            "the date": variation.shifts_clock,
            **{f"the date that {program} sees": False for program in unshifted if variation.shifts_clock},
            "the time": True,
            "the host name": True,
            "the job count": origin is not None and origin.jobs != variation.jobs,
            "the number of processors": origin is not None,
            "the host's folders": True,
            "the order in which folders list their files": order_follows_creation(self.context.folders.new("probe")),
            "the machine": origin is not None and origin.machine in self.other_machines,
        }

    def _circumstances(self, variation: Variation) -> Circumstances:
        counts = set()
        if origin := self.origin:
            counts = {(origin.jobs, variation.jobs)}
            counts |= {(first, variation.processors) for first in (origin.processors, os.cpu_count() or 0)}
        return Circumstances((HOSTNAME, variation.hostname), frozenset(counts), variation.clocks())

    def _build_and_compare(self, variation: Variation) -> Verification:
        differs, circumstances = self._what_differs(variation), self._circumstances(variation)
        varied = [name for name, does in differs.items() if does]
        result = Verification(Verdict.REPRODUCIBLE, [], varied, [name for name in differs if name not in varied])
        try:
            with self.context.varied(variation) as context:
                made = build_again(context, self.lock, self.allowed, self.allowed_downloads)
                differences = compare(context.folders, self.wheels, made, circumstances)
        except WheelyardError as error:
            self.context.progress.check()
            place = f"the second build failed: {error.message}"
            failure = Difference(path=next(iter(self.wheels)).filename, cause=Cause.UNKNOWN, place=place)
            return replace(result, verdict=Verdict.UNVERIFIED, differences=[failure], error=error)
        finally:
            require_no_damage()
        return replace(result, verdict=Verdict.DIFFERS, differences=differences) if differences else result
