"""Finds the recipe inside a source tree."""

from collections.abc import Callable
from pathlib import Path

from wheelyard.core.addresses import AllowedAddresses
from wheelyard.core.grids import NO_MATRIX, UsualGrid
from wheelyard.core.records import Finding
from wheelyard.core.targets import Target
from wheelyard.recipes.model import Keys, Recipe
from wheelyard.recipes.reading import parse_recipe, parse_toml, recipe_table_in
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
    for name in _CIBUILDWHEEL_FILES:
        if (table := value_at(read_toml(tree, name), "tool", "cibuildwheel")) is not None:
            settings = read_toml(tree, "pyproject.toml") | {"tool": {"cibuildwheel": table}}
            recipe = translate(settings, target, tree, report, leave_out=leave_out, admins=admins, allowed=allowed)
            return recipe, f"[tool.cibuildwheel] in {name}"
    return Recipe(), None


def usual_grid(given: Recipe | None, tree: Path) -> UsualGrid:
    """Return the [matrix] of an admin's recipe, over that of the source's own if the build follows both."""
    own = _written_recipe(tree) if given is None or given.inherit else None
    return (given.matrix.grid if given else NO_MATRIX).over(own[0].matrix.grid if own else NO_MATRIX)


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
