"""Finds the recipe inside a source tree."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from wheelyard.core.addresses import AllowedAddresses
from wheelyard.core.grids import NO_MATRIX, UsualGrid
from wheelyard.core.records import Finding
from wheelyard.core.targets import Target
from wheelyard.recipes.model import Keys, Recipe
from wheelyard.recipes.reading import parse_recipe, parse_toml, recipe_table_in
from wheelyard.workers.cibuildwheel.archs import linux_platforms_in
from wheelyard.workers.cibuildwheel.translation import NOWHERE, translate
from wheelyard.workers.sources.project_files import read_text, read_toml, value_at

_BACKEND_FILES = ("pyproject.toml", "setup.cfg")
# In cibuildwheel's order.
_CIBUILDWHEEL_FILES = ("cibuildwheel.toml", ".cibuildwheel.toml", "pyproject.toml")


def find_recipe(
    tree: Path,
    target: Target,
    report: Callable[[Finding], None],
    *,
    leave_out: frozenset[str] = frozenset(),
    admins: Keys | None = None,
    allowed: AllowedAddresses = NOWHERE,
) -> tuple[Recipe, str | None]:
    """Return the source's recipe and where it was found, or an empty recipe and None.

    `leave_out`, `admins` and `allowed` are for the translation of [tool.cibuildwheel].
    """
    spellings = _spellings_in(tree)
    for name in _BACKEND_FILES:
        if spellings.get(name, name) != name:
            message = f"{spellings[name]} is not read: on Linux, the letter case matters. Rename it to {name}."
            report(Finding.warning("not-honoured", message))
    if written := _written_recipe(tree):
        return written
    if found := _cibuildwheel_table(tree):
        settings = read_toml(tree, "pyproject.toml") | {"tool": {"cibuildwheel": found[0]}}
        recipe = translate(settings, target, tree, report, leave_out=leave_out, admins=admins, allowed=allowed)
        return recipe, f"[tool.cibuildwheel] in {found[1]}"
    return Recipe(), None


def usual_grid(given: Recipe | None, tree: Path, *, is_sdist: bool) -> UsualGrid:
    """Return the [matrix] of an admin's recipe, over the source's own choice if the build follows both."""
    given = given or Recipe(inherit=True)
    own = NO_MATRIX
    if given.inherit and (written := _written_recipe(tree)):
        own = written[0].matrix.grid
    # An sdist's CI is somebody else's, and an admin's image is for one processor.
    elif given.inherit and not (is_sdist or given.image) and (found := _cibuildwheel_table(tree)):
        own = UsualGrid(linux_platforms=linux_platforms_in(found[0]))
    return given.matrix.grid.over(own)


def _cibuildwheel_table(tree: Path) -> tuple[Any, str] | None:
    tables = ((value_at(read_toml(tree, name), "tool", "cibuildwheel"), name) for name in _CIBUILDWHEEL_FILES)
    return next((found for found in tables if found[0] is not None), None)


def _written_recipe(tree: Path) -> tuple[Recipe, str] | None:
    if (name := _spellings_in(tree).get("wheelyard.toml", "")) and (text := read_text(tree, name)) is not None:
        return parse_recipe(text, name), name
    text = read_text(tree, "pyproject.toml") or ""
    if within := recipe_table_in(parse_toml(text, "pyproject.toml")):
        return parse_recipe(text, "pyproject.toml", within), "[tool.wheelyard] in pyproject.toml"
    return None


def _spellings_in(tree: Path) -> dict[str, str]:
    """Windows and macOS do not tell letter cases apart. Lower case sorts last, and so wins."""
    return {path.name.lower(): path.name for path in sorted(tree.iterdir())}
