"""`wheelyard recipe check`: all that preflight can say about a recipe with no source and no network."""

from collections.abc import Iterator
from dataclasses import replace

from rattler import MatchSpec
from rattler.exceptions import InvalidMatchSpecError

from wheelyard.core.errors import InputError
from wheelyard.core.grids import ALL_OPEN, DEFAULT_AXES, GridRequest
from wheelyard.core.platforms import SPECS
from wheelyard.core.targets import DEFAULT_PYTHON, PYTHONS
from wheelyard.recipes.model import Recipe
from wheelyard.recipes.reading import Fault, RecipeError, parse_recipe, parse_toml, plain_text, recipe_table_in
from wheelyard.recipes.toml_lines import KeyLines
from wheelyard.workers.toolchains.conflicts import Refusal, refusals_of


def check_recipe(text: str, origin: str, *, in_pyproject: bool = False) -> list[str]:
    """Raise if a table of the recipe can give no build. Return a note for each other thing that a build may refuse."""
    within = recipe_table_in(parse_toml(text, origin))
    if in_pyproject and not within:
        raise InputError("bad-recipe", f"{origin} has no [tool.wheelyard] table.", "Add one, or check wheelyard.toml.")
    recipe, lines = parse_recipe(text, origin, within if in_pyproject else ()), KeyLines(plain_text(text))
    distinct: dict[str, Refusal] = {}
    for refusal in sorted(refusals_of(recipe), key=lambda each: not each.is_total):
        distinct.setdefault(refusal.conflict.error.message, refusal)
    total = [refusal for refusal in distinct.values() if refusal.is_total]
    faults = [
        Fault(_line_of(refusal, within, lines), refusal.conflict.error.message.removesuffix(".")) for refusal in total
    ]
    if faults:
        hints = list(dict.fromkeys(refusal.conflict.error.hint for refusal in total))
        hints += ["Only GPU builds are affected."] * all(refusal.example.gpu for refusal in distinct.values())
        raise RecipeError("bad-recipe", origin, faults, " ".join(hints))
    if faults := [Fault(_line_with(spec, text), f"{spec!r} is not a conda spec") for spec in _bad_specs(recipe)]:
        raise RecipeError("bad-recipe", origin, faults, 'Write it as in "cmake<4" or "cmake>=3.20,<4".')
    notes = [_note(refusal) for refusal in distinct.values()]
    if error := _matrix_refusal(recipe, DEFAULT_PYTHON):
        if all(_matrix_refusal(recipe, python) for python in PYTHONS):
            fault = Fault(lines.line_of((*within, "matrix")), error.message.removesuffix("."))
            raise RecipeError("bad-recipe", origin, [fault], error.hint)
        notes.append(f"With the default Python, the [matrix] is refused. {error.message} {error.hint}")
    if any(table.image or table.network or table.download_hosts or table.own_wheels for table in recipe.tables()):
        keys = "`download-hosts`, `image`, `network` and `own-wheels`"
        notes.append(f"{keys} count only in an admin's recipe or with --recipe, not in a source's own.")
    return notes


def _matrix_refusal(recipe: Recipe, default_python: str) -> InputError | None:
    try:
        GridRequest(ALL_OPEN, replace(DEFAULT_AXES, python=(default_python,))).targets(recipe.matrix.grid)
    except InputError as error:
        return error
    return None


def _line_of(refusal: Refusal, within: tuple[str, ...], lines: KeyLines) -> int | None:
    key = refusal.conflict.ignoring or refusal.conflict.subject or ""
    return lines.line_of((*within, *refusal.table, "requires-python" if key == "python" else key))


def _line_with(spec: str, text: str) -> int | None:
    return next((number for number, line in enumerate(text.lower().splitlines(), 1) if spec in line), None)


def _bad_specs(recipe: Recipe) -> Iterator[str]:
    for table in recipe.tables():
        values = table.model_dump()
        for spec in (*table.test.packages, *(spec for each in SPECS.values() for spec in values[each.libraries_key])):
            try:
                MatchSpec(spec)
            except InvalidMatchSpecError:
                yield spec


def _note(refusal: Refusal) -> str:
    target, error = refusal.example, refusal.conflict.error
    builds = "GPU" if target.gpu else target.spec.title
    return f"{builds} builds can be refused. {error.message} {error.hint}"
