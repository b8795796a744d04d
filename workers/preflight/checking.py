"""Chooses a build's image, prepares its tree, and collects every problem that shows before compiling."""

import shutil
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from wheelyard.core.addresses import AllowedAddresses
from wheelyard.core.errors import BuildFailedError, InputError, SkippedError, WheelyardError
from wheelyard.core.records import Finding
from wheelyard.core.targets import Target
from wheelyard.images.layers import BASH
from wheelyard.recipes.plans import Plan
from wheelyard.workers.builder.building import Builder
from wheelyard.workers.builder.planning import with_requirement_files
from wheelyard.workers.builder.preparing import PlannedSource, prepare_tree
from wheelyard.workers.builder.setup import BuilderSetup, choose_job_count, choose_setup
from wheelyard.workers.frameworks.fitting import fit_to_frameworks
from wheelyard.workers.lock.model import Pin, WheelPin
from wheelyard.workers.preflight.inventory import Inventory
from wheelyard.workers.preflight.problems import PreflightProblem
from wheelyard.workers.preflight.project_checks import ProjectChecks
from wheelyard.workers.requirements.supplier import RequirementSupplier
from wheelyard.workers.runtime.context import BuildContext
from wheelyard.workers.sources.project_files import BuildSystem, read_build_system
from wheelyard.workers.toolchains.conflicts import conflicts_in, cuda_conflicts

_LEAST_DISK = 1 << 30
_ASK_THE_IMAGE = """
for tool in $1; do command -v "$tool" >/dev/null || echo "No tool $tool"; done
for header in $2; do echo "#include <$header>" | cc -E -x c++ - &>/dev/null || echo "No header $header"; done
"""


@dataclass(frozen=True)
class PreflightResult:
    """What preflight found. After a fatal problem, the builder's image may differ from the requested one."""

    planned: PlannedSource
    system: BuildSystem
    builder: Builder
    supplier: RequirementSupplier
    declared: tuple[Pin, ...]
    problems: list[PreflightProblem]


def preflight(
    context: BuildContext,
    planned: PlannedSource,
    tree: Path,
    target: Target,
    allowed: AllowedAddresses,
    *,
    refresh: bool,
) -> PreflightResult:
    plan = planned.plan
    conflicts = list(conflicts_in(plan, target))
    if target.may_be_skipped and (impossible := next(cuda_conflicts(plan, target), None)):
        raise SkippedError(impossible.error.code, impossible.error.message, impossible.error.hint)
    problems = [
        replace(PreflightProblem.of(each.error), subject=each.subject, change=each.change) for each in conflicts
    ]
    ignored = {each.ignoring for each in conflicts if each.ignoring}
    setup, is_complete = _nearest_setup(context, target, plan, ignored, problems, refresh)
    choose_job_count(context, plan)
    problems += _disk_and_memory(context, plan)
    builder = Builder(context, setup)
    supplier, pins = RequirementSupplier(context, builder, allowed, refresh=refresh), None
    try:
        if plan.patches:
            context.runner.prepare(setup.image)
        prepare_tree(context, setup.image, planned, tree)
        ignored_lines: list[Finding] = []
        planned = with_requirement_files(planned, tree, allowed, ignored_lines.append)
        problems += (PreflightProblem(each.code, None, each.message, "", certain=False) for each in ignored_lines)
        system = read_build_system(tree, plan)
    except WheelyardError as error:
        context.progress.check()
        if not any(problem.certain for problem in problems):
            raise
        planned = replace(planned, plan=plan.without_credentials())
        return PreflightResult(
            planned, BuildSystem(), builder, supplier, (), _distinct([*problems, PreflightProblem.of(error)])
        )
    try:
        planned = fit_to_frameworks(context, supplier, planned, system, tree)
        pins = supplier.declared_wheels(planned, system)
    except BuildFailedError as error:
        problems.append(PreflightProblem.of(error))
    known = pins is not None and all(isinstance(pin, WheelPin) for pin in pins)
    have = Inventory(
        tree,
        planned.plan,
        setup,
        (lambda: context.resources.layers.assemble(setup.image, context.progress, glance=True))
        if is_complete and not plan.image
        else None,
        (lambda: supplier.wheel_files(pins or ())) if known else None,
    )
    problems += ProjectChecks(have, system, {pin.name: pin.version for pin in pins or ()}).problems()
    if plan.image and (plan.needs.tools or plan.needs.headers):
        problems += _lacking_in_own_image(context, setup, plan)
    return PreflightResult(planned, system, builder, supplier, pins or (), _distinct(problems))


def _distinct(problems: list[PreflightProblem]) -> list[PreflightProblem]:
    """Sort fatal problems first, and keep only the first report of each cause and subject."""
    found: dict[tuple[str, str], PreflightProblem] = {}
    for problem in sorted(problems, key=lambda each: not each.certain):
        found.setdefault((problem.cause, problem.subject or problem.message), problem)
    return list(found.values())


def _nearest_setup(
    context: BuildContext,
    target: Target,
    plan: Plan,
    ignored: set[str],
    problems: list[PreflightProblem],
    refresh: bool,
) -> tuple[BuilderSetup, bool]:
    """Return the plan's builder and True or, if there is none, a simpler one and False."""
    if not ignored:
        try:
            return choose_setup(context, target, plan, refresh=refresh), True
        except InputError as error:
            if error.code != "unsolvable-packages":
                raise
            problems.append(PreflightProblem.of(error))
    dropped = {*ignored, "packages", target.spec.libraries_key}
    simpler = Plan.model_validate({key: value for key, value in plan.model_dump().items() if key not in dropped})
    return choose_setup(context, target, simpler, refresh=False), False


def _disk_and_memory(context: BuildContext, plan: Plan) -> Iterator[PreflightProblem]:
    free, memory = shutil.disk_usage(context.settings.data).free, context.budget.memory
    if free < (wanted := plan.needs.disk or _LEAST_DISK):
        message = f"The disk has {free / 2**30:.1f} GiB free, and the build may need {wanted / 2**30:.1f}."
        yield PreflightProblem("little-disk", None, message, "Free some space with `wheelyard gc`.", certain=False)
    if memory < (wanted := max(plan.needs.memory or 0, plan.memory_per_job or 0)):
        message = f"The build gets {memory / 2**30:.1f} GiB of memory, and the recipe asks for {wanted / 2**30:.1f}."
        yield PreflightProblem(
            "little-memory", None, message, "`wheelyard doctor` shows what the engine has.", certain=False
        )


def _lacking_in_own_image(context: BuildContext, setup: BuilderSetup, plan: Plan) -> Iterator[PreflightProblem]:
    said: list[str] = []
    context.runner.prepare(setup.image)
    context.runner.run(
        setup.image,
        [BASH, "-c", _ASK_THE_IMAGE, "preflight", " ".join(plan.needs.tools), " ".join(plan.needs.headers)],
        watch=lambda text: said.extend(text.split("\n")),
        failure=lambda _: BuildFailedError("bad-image", f"{plan.image} does not run a shell.", "See the log above."),
    )
    for kind, names in (("tool", plan.needs.tools), ("header", plan.needs.headers)):
        lacking = (name for name in names if f"No {kind} {name}" in said)
        # Only a warning: a build requirement or a compiler flag may still supply it.
        yield from (PreflightProblem.missing(kind, name, "the recipe", plan, certain=False) for name in lacking)
