"""Which of a wheelhouse's builds can start, and which never can. The service and the command both ask here."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from wheelyard.core.errors import BuildFailedError, list_choices
from wheelyard.core.limits import MOST_ROUNDS
from wheelyard.core.records import Problem
from wheelyard.core.wheelhouses import PackageState, PlannedPackage

_ENDED = (PackageState.READY, PackageState.FAILED, PackageState.HELD)


def startable(packages: Sequence[PlannedPackage]) -> list[PlannedPackage]:
    """Return those whose build requirements are ready. The ones that most others wait for come first."""
    ready = {package.id for package in packages if package.state is PackageState.READY}
    waiting = [package for package in packages if package.state is PackageState.WAITING]
    awaited = Counter(needed for package in waiting for needed in package.built_with)
    return sorted((each for each in waiting if ready.issuperset(each.built_with)), key=lambda each: -awaited[each.id])


def newly_held(packages: Sequence[PlannedPackage]) -> list[PlannedPackage]:
    """Return the waiting packages that a failure holds back, with their new state."""
    needed_by: defaultdict[str, list[PlannedPackage]] = defaultdict(list)
    for package in (each for each in packages if each.state is PackageState.WAITING):
        for needed in package.built_with:
            needed_by[needed].append(package)
    held: dict[str, PlannedPackage] = {}
    blocking = [each for each in packages if each.state in (PackageState.FAILED, PackageState.HELD)]
    for blocker in blocking:
        fate = "failed" if blocker.state is PackageState.FAILED else "is held back"
        error = Problem(code="held-back", message=f"Its build needs {blocker}, which {fate}.", hint="See that one.")
        for package in (each for each in needed_by[blocker.id] if each.id not in held):
            held[package.id] = package.model_copy(update={"state": PackageState.HELD, "error": error})
            blocking.append(held[package.id])
    return list(held.values())


def has_ended(packages: Iterable[PlannedPackage]) -> bool:
    return all(package.state in _ENDED for package in packages)


def tools_of(package: PlannedPackage, packages: Iterable[PlannedPackage]) -> list[PlannedPackage]:
    """Return the packages in its build's environment, then those that they were built with, and so on."""
    by_id, found = {each.id: each for each in packages}, {package.id: package}
    for user in (pending := [package]):
        new = {needed: by_id[needed] for needed in user.built_with if needed not in found and needed in by_id}
        found |= new
        pending += new.values()
    return pending[1:]


def failure_of(packages: Sequence[PlannedPackage]) -> BuildFailedError | None:
    """Return an error unless every package to install has its wheel."""
    if all(package.state is PackageState.READY for package in packages if package.is_installed):
        return None
    failed, held = ([str(each) for each in packages if each.state is state] for state in _ENDED[1:])
    return BuildFailedError(
        "packages-failed",
        f"{list_choices(failed)} could not be built." + (f" That holds back {list_choices(held)}." if held else ""),
        "See each one's diagnosis. Asking again builds only what is missing.",
    )


def unsettled() -> BuildFailedError:
    return BuildFailedError(
        "requirements-unsettled",
        f"After {MOST_ROUNDS} rounds, the wheels that were built still name dependencies that their sources did not.",
        "Ask again, which goes on from here, or list those dependencies in the requirements.",
    )
