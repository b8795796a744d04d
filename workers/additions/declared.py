"""Finds the packages that a project's own files ask for, before anything is compiled."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from wheelyard.core.errors import InputError
from wheelyard.core.records import Addition, Finding
from wheelyard.core.targets import Target
from wheelyard.recipes.plans import Plan
from wheelyard.workers.additions.external import external_needs
from wheelyard.workers.platforms.registry import PLATFORMS
from wheelyard.workers.sources.project_files import read_build_system, read_toml
from wheelyard.workers.toolchains.registry import TOOLCHAINS


def declared_needs(
    tree: Path, plan: Plan, target: Target, installed_by_ci: Sequence[str], report: Callable[[Finding], None]
) -> Iterator[Addition]:
    """`installed_by_ci` are the packages that stand in for what [tool.cibuildwheel] installs."""
    for package in installed_by_ci:
        yield Addition(name=package, why="The project's [tool.cibuildwheel] installs or compiles it.")
    # A user's own image may have any of these already, and they would be for the wrong system in a build for Windows.
    if plan.image or not target.spec.is_linux:
        return
    with suppress(InputError):  # preflight reports a missing or broken pyproject.toml
        system = read_build_system(tree, plan)
        for toolchain in TOOLCHAINS:
            yield from toolchain.needed_by(system)
        if "external" in (pyproject := read_toml(tree, f"{plan.package_dir}/pyproject.toml")):
            markers = {**PLATFORMS[target.platform].markers, "python_version": target.version}
            yield from external_needs(pyproject, report, markers)
