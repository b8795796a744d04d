"""The preflight step: choose the builder image, and report every problem that shows before compiling."""

from dataclasses import dataclass, replace

from wheelyard.core.errors import BuildFailedError, InputError
from wheelyard.core.records import Finding, StepName
from wheelyard.recipes.changes import combine_changes
from wheelyard.recipes.plans import Plan
from wheelyard.workers.builder.preparing import prepare_tree
from wheelyard.workers.lock.model import Dependencies, Lock, Pin, Sdist
from wheelyard.workers.lock.revisions import CURRENT_REVISION
from wheelyard.workers.preflight.checking import PreflightResult, preflight
from wheelyard.workers.preflight.sdist_checks import sdist_problems
from wheelyard.workers.runtime.context import BuildContext
from wheelyard.workers.sources.distribution_name import declared_name
from wheelyard.workers.steps.auto_fix import complete_plan
from wheelyard.workers.steps.downloading import start_recording
from wheelyard.workers.steps.fetch import FetchResult
from wheelyard.workers.steps.findings import accepted_codes, report, report_or_fail
from wheelyard.workers.steps.request import BuildRun


@dataclass(frozen=True)
class CheckedSource:
    """A source that is ready to be locked and built."""

    fetched: FetchResult
    preflight: PreflightResult
    sdist: Sdist | None = None

    @property
    def plan(self) -> Plan:
        return self.preflight.planned.plan

    def lock_with(self, requirements: tuple[Pin, ...], dependencies: Dependencies) -> Lock:
        setup = self.preflight.builder.setup
        return Lock(
            revision=CURRENT_REVISION,
            source=self.preflight.planned.source,
            release=self.fetched.is_release,
            python=setup.target.python,
            variant=setup.target.variant,
            platform=setup.target.platform,
            recipe=self.plan,
            architectures=self.plan.gpu_architectures,
            toolchain=setup.image.layers,
            own_image=setup.image.base,
            requirements=requirements,
            added_toolchains=setup.added_toolchains,
            dependencies=dependencies,
            sdist=self.sdist,
        )

    def reset_tree(self, context: BuildContext) -> None:
        """Replace the tree with a fresh one that has the recipe's downloads and patches."""
        self.fetched.tree.replace_with_fresh_copy(empty=self.preflight.planned.sdist is not None)
        prepare_tree(context, self.preflight.builder.setup.image, self.preflight.planned, self.fetched.tree.path)


def check_source(run: BuildRun, fetched: FetchResult) -> CheckedSource:
    with run.recorder.step(StepName.PREFLIGHT):
        source = examine_source(run, fetched)
        if name := declared_name(fetched.tree.path, source.plan, source.preflight.system):
            run.host.check_name(name)
        stop_at_problems(run, source)
        return source


def examine_source(run: BuildRun, fetched: FetchResult) -> CheckedSource:
    context, plan, sandbox = run.context, fetched.planned.plan, run.context.resources.sandbox
    run.recorder.say(f"Sandbox: {sandbox.name}" + (f". {sandbox.notice}" if sandbox.notice else ""))
    if not plan.hermetic:
        unlocked = ["what it downloads"] * plan.network + [f"the packages of {plan.image}"] * bool(plan.image)
        message = f"This build is not hermetic: the lock does not record {' or '.join(unlocked)}."
        report_or_fail(run.recorder, [Finding.warning("not-hermetic", message)], plan)
    target = replace(run.request.target, variant=plan.variant)
    planned = replace(complete_plan(run, fetched), downloads=start_recording(run, plan))
    found = preflight(context, planned, fetched.tree.path, target, fetched.allowed, refresh=run.request.refresh)
    if run.request.sdist:
        found = replace(found, problems=[*sdist_problems(found.planned, found.system), *found.problems])
    source = CheckedSource(fetched, found)
    context.failure.lock = source.lock_with(found.declared, Dependencies())
    return source


def stop_at_problems(run: BuildRun, source: CheckedSource) -> None:
    """Record every problem. If some are fatal, raise for the first, and offer the fixes of them all."""
    recorder, accepted, first_line = run.recorder, accepted_codes(source.plan), run.recorder.next_line
    fatal = [
        problem
        for problem in source.preflight.problems
        if report(recorder, problem.finding, set() if problem.is_bad_input else accepted)
    ]
    if not fatal:
        recorder.say("Preflight found nothing that stops the build")
        return
    first, more = fatal[0], len(fatal) - 1
    rest = f" Preflight found {more} more problem{'s' * (more > 1)}." if more else ""
    error = (InputError if first.is_bad_input else BuildFailedError)(first.cause, first.message + rest, first.fix)
    run.context.failure.problems = causes = [problem.diagnosis(source.plan) for problem in fatal]
    changes = [cause.recipe for cause in causes if cause.recipe]
    error.diagnosis = causes[0].model_copy(update={"line": first_line, "recipe": combine_changes(changes)})
    raise error
