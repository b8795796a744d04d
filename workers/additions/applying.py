"""Puts additions into a plan."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from wheelyard.core.platforms import SPECS
from wheelyard.core.records import Addition, Finding
from wheelyard.core.targets import LINUX
from wheelyard.recipes.additions import change_of, part_missing_from
from wheelyard.recipes.plans import Plan, merge_tables
from wheelyard.workers.tables.providers import packages_for
from wheelyard.workers.toolchains.registry import TOOLCHAINS

CanSolve = Callable[[Plan], bool]


def with_additions(
    plan: Plan, additions: Iterable[Addition], can_solve: CanSolve, report: Callable[[Finding], None]
) -> tuple[Plan, tuple[Addition, ...]]:
    """Return the new plan, and the additions that it has. Those that conda-forge cannot supply are left out."""
    additions = [each for addition in additions for each in _with_companions(addition)]
    fuller, added = _with_those_that(lambda *_: True, plan, additions)
    # If the recipe's own packages are at fault, preflight says so.
    if not added or can_solve(fuller) or not can_solve(plan):
        return fuller, added

    def fits(candidate: Plan, addition: Addition) -> bool:
        if not (solved := can_solve(candidate)):
            system = f"glibc {plan.glibc}" if plan.platform == LINUX else SPECS[plan.platform].title
            reason = f"conda-forge has no release of it for {system} that fits the other packages"
            report(Finding.warning("not-added", f"{addition.name} was not added: {reason}. {addition.why}"))
        return solved

    return _with_those_that(fits, plan, additions)


def _with_companions(addition: Addition) -> Iterator[Addition]:
    yield addition
    if "packages" in change_of(addition):
        for name in packages_for(addition.name)[1:]:
            yield Addition(name=name, why=f"Compiling against {addition.name} needs it.")


def _with_those_that(
    fit: Callable[[Plan, Addition], bool], plan: Plan, additions: Iterable[Addition]
) -> tuple[Plan, tuple[Addition, ...]]:
    added = []
    for addition in additions:
        missing = part_missing_from(plan, addition)
        candidate = Plan.model_validate(merge_tables(plan.model_dump(mode="json"), missing))
        if missing and fit(candidate, addition):
            plan = candidate
            added.append(addition)
    return plan, tuple(added)


def with_project_versions(plan: Plan, tree: Path, can_solve: CanSolve, report: Callable[[Finding], None]) -> Plan:
    """Narrow the toolchains' packages to the versions that the project's files ask for."""

    def is_available(spec: str) -> bool:
        return can_solve(plan.model_copy(update={"packages": (spec,)}))

    specs = plan.packages
    for toolchain in TOOLCHAINS:
        specs = tuple(toolchain.choose_version(spec, tree, plan, is_available, report) for spec in specs)
    return plan.model_copy(update={"packages": specs})
