"""Sorts a wheelhouse's packages into the sections of its page's table."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from wheelyard.core.wheelhouses import Origin, Package, PackageState

_FAILED, _HELD, _INSTALLED = "Failed", "Held back", "To install"
_BUILT_TOOLS, _OTHER_TOOLS = "Build requirements from source", "Build requirements not built from source"


@dataclass(frozen=True)
class TableRow:
    package: Package
    needed_by: list[Package]
    # The packages whose builds it is for.
    builds: list[Package]
    # Of a failure: what cannot be built without it, also indirectly.
    holds_back: list[Package]


def sections_of(packages: Sequence[Package]) -> dict[str, list[TableRow]]:
    """Return the rows under each heading, with failures first."""
    needed_by, builds = defaultdict[str, list[Package]](list), defaultdict[str, list[Package]](list)
    for package in packages:
        for users, needs in ((needed_by, package.requires), (builds, package.built_with)):
            for needed in needs:
                users[needed].append(package)
    sections: dict[str, list[TableRow]] = {
        each: [] for each in (_FAILED, _HELD, _INSTALLED, _BUILT_TOOLS, _OTHER_TOOLS)
    }
    for package in sorted(packages, key=lambda each: each.name):
        held = _held_by(package, builds) if package.state is PackageState.FAILED else []
        sections[_heading_of(package)].append(TableRow(package, needed_by[package.id], builds[package.id], held))
    return {heading: rows for heading, rows in sections.items() if rows}


def _held_by(failure: Package, builds: Mapping[str, list[Package]]) -> list[Package]:
    seen = {failure.id}
    for blocker in (blocked := [failure]):
        new = [each for each in builds[blocker.id] if each.state is PackageState.HELD and each.id not in seen]
        seen.update(each.id for each in new)
        blocked += new
    return blocked[1:]


def _heading_of(package: Package) -> str:
    if problem := {PackageState.FAILED: _FAILED, PackageState.HELD: _HELD}.get(package.state):
        return problem
    if package.is_installed:
        return _INSTALLED
    return _BUILT_TOOLS if package.origin is Origin.BUILT else _OTHER_TOOLS
