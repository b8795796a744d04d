"""Finds the recipe inside a source tree."""

from collections.abc import Callable
from pathlib import Path

from wheelyard.core.addresses import AllowedAddresses
from wheelyard.core.records import Finding
from wheelyard.core.targets import Target
from wheelyard.recipes.model import Keys, Recipe
from wheelyard.recipes.reading import parse_recipe, parse_toml, recipe_table_in
from wheelyard.workers.cibuildwheel.translation import NOWHERE, translate
from wheelyard.workers.sources.project_files import read_text, read_toml, value_at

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
    # In any letter case, since Windows and macOS do not tell them apart. Lower case sorts last, and so wins.
    name = max((path.name for path in tree.iterdir() if path.name.lower() == "wheelyard.toml"), default=None)
    if name and (text := read_text(tree, name)) is not None:
        return parse_recipe(text, name), name
    text = read_text(tree, "pyproject.toml") or ""
    pyproject = parse_toml(text, "pyproject.toml")
    if within := recipe_table_in(pyproject):
        return parse_recipe(text, "pyproject.toml", within), "[tool.wheelyard] in pyproject.toml"
    for name in _CIBUILDWHEEL_FILES:
        if (table := value_at(read_toml(tree, name), "tool", "cibuildwheel")) is not None:
            settings = pyproject | {"tool": {"cibuildwheel": table}}
            recipe = translate(settings, target, tree, report, leave_out=leave_out, admins=admins, allowed=allowed)
            return recipe, f"[tool.cibuildwheel] in {name}"
    return Recipe(), None
