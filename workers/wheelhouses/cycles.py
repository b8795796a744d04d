"""Breaks the cycles among build requirements, such as a backend that is built with a plug-in of its own."""

from collections.abc import Callable, Collection, Mapping
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise

from wheelyard.core.errors import BuildFailedError
from wheelyard.core.wheelhouses import PackageState, PlannedPackage


def without_cycles(
    packages: Mapping[str, PlannedPackage], has_published: Collection[str], published: Callable[[str], PlannedPackage]
) -> list[PlannedPackage]:
    """One build of each cycle gets a requirement's published wheel. If none has one, the cycle's packages fail."""
    found = dict(sorted(packages.items()))
    while cycle := _cycle_in(found):
        # A cycle lists each package before the one that needs it.
        if edges := sorted((needed, user) for needed, user in pairwise(cycle) if needed in has_published):
            (needed, user), instead = edges[0], published(edges[0][0])
            if not (instead.id in found and found[instead.id].pin):
                found[instead.id] = instead
            built_with = [instead.id if each == needed else each for each in found[user].built_with]
            found[user] = found[user].model_copy(update={"built_with": built_with})
        else:
            chain = " needs ".join(str(found[key]) for key in cycle[::-1])
            error = BuildFailedError(
                "build-cycle",
                f"These have no wheel, and need each other to be built: {chain}.",
                "Pin one of them to a version that has a wheel.",
            )
            found |= {key: found[key].failed_with(error) for key in cycle}
    return list(found.values())


def _cycle_in(packages: Mapping[str, PlannedPackage]) -> list[str]:
    try:
        waiting = {key: each.built_with for key, each in packages.items() if each.state is PackageState.WAITING}
        TopologicalSorter(waiting).prepare()
    except CycleError as error:
        return list(error.args[1])
    return []
