"""Adds what a project needs to its plan, and restarts its build after a failure that Wheelyard can mend."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace

from wheelyard.core.damage import require_no_damage
from wheelyard.core.errors import BuildFailedError, list_choices
from wheelyard.core.records import Addition, Finding, StepName, StepStatus
from wheelyard.recipes.additions import additions_missing_from, change_of
from wheelyard.recipes.plans import Plan, subject_of
from wheelyard.workers.additions.applying import with_additions, with_project_versions
from wheelyard.workers.additions.ci_steps import SkippedStep, skipping_scripts
from wheelyard.workers.additions.declared import declared_needs
from wheelyard.workers.additions.diagnosed import addition_for
from wheelyard.workers.additions.memory import AdditionMemory
from wheelyard.workers.additions.published import additions_to_match
from wheelyard.workers.builder.packages import PackageSolver
from wheelyard.workers.builder.preparing import PlannedSource
from wheelyard.workers.diagnosis.failures import diagnose_log, is_for_lack_of_a_download
from wheelyard.workers.inspection.comparison import Comparison
from wheelyard.workers.platforms.registry import PLATFORMS
from wheelyard.workers.steps.fetch import FetchResult, plan_source
from wheelyard.workers.steps.findings import report_or_fail
from wheelyard.workers.steps.request import BuildRun

MOST_RESTARTS = 8
# With no host allowed, these would only move a script's failure to its next line.
_DOWNLOADERS = ("curl", "wget")


class RestartError(Exception):
    """A failure was mended, and the build starts again at preflight."""


def complete_plan(run: BuildRun, fetched: FetchResult) -> PlannedSource:
    """Return the source's plan with the packages that it declares, and those that failures have shown it to need."""
    context, recorder, fixes, tree = run.context, run.recorder, run.fixes, fetched.tree.path
    plan = fetched.planned.plan
    solver = PackageSolver(context.settings, context.progress, refresh=run.request.refresh)

    def can_solve(candidate: Plan) -> bool:
        return solver.can_solve(candidate, PLATFORMS[run.request.target.platform])

    def report(finding: Finding) -> None:
        report_or_fail(recorder, [finding], plan)

    installed_by_ci = translated.packages if (translated := fetched.planning.cibuildwheel) else ()
    if plan.auto_fix:
        if not (fixes.restarts or run.request.refresh):
            fixes.learned = _memory(run, fetched).recall()
        wanted = [*declared_needs(tree, plan, run.request.target, installed_by_ci, report), *fixes.learned]
        plan, added = with_additions(plan, wanted, can_solve, report)
        for addition in (addition for addition in added if addition not in fixes.added):
            recorder.say(f"Adding {addition.name}. {addition.why}")
        fixes.added = context.failure.added = added
        recorder.note(added=list(added))
    elif installed_by_ci:
        message = f"[tool.cibuildwheel] installs {list_choices(installed_by_ci)}, which auto-fix = false leaves out."
        report(Finding.warning("not-added", f"{message} Name them in `packages`."))
    return replace(fetched.planned, plan=with_project_versions(plan, tree, can_solve, report))


def remember_additions(run: BuildRun, fetched: FetchResult) -> None:
    if fetched.planned.plan.auto_fix:
        # A limit on a Python requirement is left out: it could contradict the requirements of the next commit.
        kept = (each for each in run.fixes.learned if each in run.fixes.added and "requires" not in change_of(each))
        _memory(run, fetched).remember(list(kept))


def run_until_mended(run: BuildRun, fetched: FetchResult, steps: Callable[[FetchResult], None]) -> None:
    """Run the steps from preflight on, and again each time that they raise RestartError."""
    context, findings_of_fetch = run.context, run.recorder.findings
    while True:
        try:
            return steps(fetched)
        except RestartError:
            context.cleanups.close()
            context.failure.problems, context.failure.in_before_build, context.failure.hosts_to_allow = [], False, []
            run.recorder.go_back(StepName.PREFLIGHT, findings_of_fetch)
            report_or_fail(run.recorder, run.fixes.lasting_findings, fetched.planned.plan)
            fetched.tree.replace_with_fresh_copy()
            fetched = replace(fetched, planning=plan_source(run, fetched.pinned, fetched.tree))


@contextmanager
def fixing_failures(run: BuildRun, fetched: FetchResult) -> Iterator[None]:
    """If the block fails in a way that can be mended, note the fix in `run.fixes` and raise RestartError instead."""
    try:
        yield
    except BuildFailedError as error:
        require_no_damage()
        failure = run.context.failure
        if not fetched.planned.plan.auto_fix or (lock := failure.lock) is None:
            raise
        if error.code == "compiled-part-missing" and run.recorder.steps[StepName.BUILD].status is StepStatus.SKIPPED:
            run.fixes.must_compile = True
            _restart(run, "That wheel was reused. Compiling it again, to see why it is incomplete")
        logged = None if failure.problems else error.diagnosis or diagnose_log(error, run.recorder, lock.recipe)
        causes = [logged] if logged else failure.problems
        found = [addition_for(cause, lock.recipe, {pin.name for pin in lock.requirements}) for cause in causes]
        additions = list(filter(None, found)) if all(found) else []
        if logged and failure.in_before_build and fetched.planning.has_ci_scripts:
            may_download = lock.recipe.may_download
            _add_and_restart(
                run, fetched, [each for each in additions if may_download or each.name not in _DOWNLOADERS]
            )
            # Whoever has allowed a host wants the script to run, and can allow another, or try again.
            can_be_mended = may_download and (failure.hosts_to_allow or error.code == "download-failed")
            if not (can_be_mended and is_for_lack_of_a_download(error, logged)):
                _skip_and_restart(run, skipping_scripts(logged, failure.hosts_to_allow))
        _add_and_restart(run, fetched, additions)
        _drop_optional_and_restart(run, error)
        raise


def add_to_match_published(run: BuildRun, fetched: FetchResult, comparison: Comparison | None) -> None:
    plan = fetched.planned.plan
    if comparison and plan.auto_fix and run.request.target.spec.is_linux:
        _add_and_restart(run, fetched, list(additions_to_match(comparison, plan.accept)), are_optional=True)


def _add_and_restart(
    run: BuildRun, fetched: FetchResult, additions: list[Addition], *, are_optional: bool = False
) -> None:
    """Return only if none of the additions is new, or the build has been restarted too often."""
    fixes = run.fixes
    fixes.tried |= {(each.name, each.recipe) for each in (*fixes.learned, *fixes.added)}
    missing = additions_missing_from(fetched.planned.plan, additions)
    new = {subject_of("packages", each.name): each for each in missing if (each.name, each.recipe) not in fixes.tried}
    if new and fixes.restarts >= MOST_RESTARTS:
        message = f"Wheelyard has restarted this build {MOST_RESTARTS} times to add packages, and adds no more."
        run.recorder.report(Finding.warning("too-many-fixes", f"{message} List the others in a recipe's `packages`."))
    elif new:
        # The newer one replaces an earlier addition of the same package, such as a remembered cmake<4.
        fixes.learned = [each for each in fixes.learned if subject_of("packages", each.name) not in new]
        fixes.learned += new.values()
        fixes.optional += new.values() if are_optional else ()
        _restart(run, f"Starting again, with {', '.join(each.name for each in new.values())}")


def _drop_optional_and_restart(run: BuildRun, error: BuildFailedError) -> None:
    fixes = run.fixes
    if names := ", ".join(each.name for each in fixes.optional):
        fixes.learned, fixes.optional = [each for each in fixes.learned if each not in fixes.optional], []
        message = f"The build is without {names}, which the published wheel's modules need: with that, it failed."
        fixes.lasting_findings.append(Finding.warning("not-added", f"{message} {error.message}"))
        _restart(run, f"Starting again, without {names}")


def _skip_and_restart(run: BuildRun, skipped: SkippedStep | None) -> None:
    if skipped and not skipped.options <= run.fixes.left_out:
        run.fixes.left_out |= skipped.options
        run.fixes.lasting_findings.append(skipped.finding)
        _restart(run, f"Starting again, without {' and '.join(sorted(skipped.options))} of [tool.cibuildwheel]")


def _restart(run: BuildRun, message: str) -> None:
    run.fixes.restarts += 1
    run.recorder.say(message)
    raise RestartError


def _memory(run: BuildRun, fetched: FetchResult) -> AdditionMemory:
    storage = run.context.resources.artifacts.storage
    return AdditionMemory(storage, run.request.project, fetched.planned.plan, is_release=fetched.is_release)
