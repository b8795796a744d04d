"""Sorts a wheelhouse's packages into the sections of its page's table."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from wheelyard.core.wheelhouses import Origin, Package, PackageState

_FAILED, _HELD, _INSTALLED = "Failed", "Held back", "Installed"
_BUILT_TOOLS, _OTHER_TOOLS = "Build requirements from source", "Build requirements not built from source"


@dataclass(frozen=True)
class PackageRow:
    # Its position in the wheelhouse, which is also its node's number in the graph.
    number: int
    package: Package
    needed_by: list[Package]
    # The packages whose builds it is for.
    builds: list[Package]

    @property
    def holds_back(self) -> list[Package]:
        is_blocked = self.package.state in (PackageState.FAILED, PackageState.HELD)
        return [each for each in self.builds if is_blocked and each.state is PackageState.HELD]


def sections_of(packages: Sequence[Package]) -> dict[str, list[PackageRow]]:
    """Return the rows under each heading, with failures first."""
    needed_by, builds = defaultdict[str, list[Package]](list), defaultdict[str, list[Package]](list)
    for package in packages:
        for users, needs in ((needed_by, package.requires), (builds, package.built_with)):
            for needed in needs:
                users[needed].append(package)
    sections: dict[str, list[PackageRow]] = {
        each: [] for each in (_FAILED, _HELD, _INSTALLED, _BUILT_TOOLS, _OTHER_TOOLS)
    }
    for number, package in sorted(enumerate(packages), key=lambda each: each[1].name):
        sections[_heading_of(package)].append(PackageRow(number, package, needed_by[package.id], builds[package.id]))
    return {heading: rows for heading, rows in sections.items() if rows}


def _heading_of(package: Package) -> str:
    if problem := {PackageState.FAILED: _FAILED, PackageState.HELD: _HELD}.get(package.state):
        return problem
    if package.is_installed:
        return _INSTALLED
    return _BUILT_TOOLS if package.origin is Origin.BUILT else _OTHER_TOOLS
