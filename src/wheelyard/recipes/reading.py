"""Parses a recipe's text. Every error gives its line number."""

import difflib
import re
import tomllib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from wheelyard.core.errors import InputError, TooLargeError
from wheelyard.core.limits import LARGEST_RECIPE
from wheelyard.core.nesting import TooDeepError, check_toml_nesting
from wheelyard.recipes import model
from wheelyard.recipes.model import Recipe
from wheelyard.recipes.toml_lines import KeyLines

_MAX_FAULTS, _MAX_FAULTS_SHOWN = 100, 5
_TABLES: dict[str | int, type[model.Table]] = {
    "cmake": model.CMake,
    "downloads": model.Download,
    "gpu": model.Gpu,
    "matrix": model.Matrix,
    "needs": model.WorkerNeeds,
    "overrides": model.Override,
    "repair": model.Repair,
    "test": model.WheelTest,
}
_USUAL_MISTAKES = {
    "\u00a0": "it has a no-break space",
    "\u201c": "it has curly quotes",
    "```": "leave out the Markdown fence",
    "\0": "it has NUL characters, as UTF-16 does; save it as UTF-8",
    "\ufeff|\u00ef\u00bb\u00bf": "it has a stray byte order mark",
    "\x1b": "it has a terminal's colour codes",
    r"=\s*(?:True|TRUE|False|FALSE)\b": "write true and false in lower case",
}
_ADVICE = {
    "bool_type": "write true or false, without quotes",
    "dict_type": 'write a table, as in { NAME = "value" }',
    "missing": "this key is required",
    "model_type": "write it as a table, with its keys below a [header]",
    "tuple_type": "write a string or a list of strings",
}


@dataclass(frozen=True)
class Fault:
    line: int | None
    message: str

    def __str__(self) -> str:
        return f"line {self.line}: {self.message}" if self.line else self.message


class RecipeError(InputError):
    def __init__(self, code: str, origin: str, faults: Sequence[Fault], hint: str) -> None:
        super().__init__(code, f"{origin}, {'; '.join(map(str, faults[:_MAX_FAULTS_SHOWN]))}.", hint)
        self.faults = faults


def plain_text(text: str) -> str:
    """Drop a byte order mark, and end each line with a line feed. TOML allows a carriage return nowhere else."""
    return re.sub(r"\r\n?", "\n", text.removeprefix("\ufeff"))


def parse_toml(text: str, origin: str) -> dict[str, Any]:
    text = plain_text(text)
    try:
        text.encode()
        check_toml_nesting(text)
        # Floats stay text, so that an unquoted 3.10 is not read as 3.1.
        return tomllib.loads(text, parse_float=str)
    except TooDeepError as error:
        raise RecipeError("bad-toml", origin, [Fault(error.line, str(error))], "Use fewer levels.") from None
    except (ValueError, RecursionError) as error:
        reason, _, place = str(error).partition(" (at ")
        found = re.match(r"line ([0-9]+)", place)
        lines = text.rstrip().split("\n")
        number = min(int(found[1]), len(lines)) if found else len(lines)
        causes = (f"; {advice}" for mark, advice in _USUAL_MISTAKES.items() if re.search(mark, lines[number - 1]))
        fault = Fault(number, f"not valid TOML: {reason[:200]}{next(causes, '')}")
        raise RecipeError("bad-toml", origin, [fault], "Correct that line.") from None


def recipe_table_in(pyproject: dict[str, Any]) -> tuple[str, ...]:
    """Return the path of [tool.wheelyard], in whatever letter case it has, or () if there is none."""
    tools = ((key, table) for key, table in pyproject.items() if key.lower() == "tool" and isinstance(table, dict))
    return max(((key, name) for key, table in tools for name in table if name.lower() == "wheelyard"), default=())


def parse_recipe(text: str, origin: str = "The recipe", within: tuple[str, ...] = ()) -> Recipe:
    """Parse and validate a recipe. `within` is the path of its table in a larger file, such as pyproject.toml."""
    if not within and len(text.encode(errors="replace")) > LARGEST_RECIPE:
        raise TooLargeError(
            "recipe-too-large", f"{origin} is larger than {LARGEST_RECIPE >> 10} KiB.", "Move scripts into the source."
        )
    table = parse_toml(text, origin)
    if len(table) == 1:
        within = within or recipe_table_in(table)  # pasted from pyproject.toml with its header
    for key in within:
        table = table[key]
    try:
        return Recipe.model_validate(table)
    except ValidationError as error:
        lines, problems = KeyLines(plain_text(text)), error.errors()[:_MAX_FAULTS]
        located = [Fault(lines.line_of((*within, *problem["loc"])), _describe(problem)) for problem in problems]
        located.sort(key=lambda fault: fault.line or 0)
        raise RecipeError("bad-recipe", origin, located, "docs/recipes.md lists every key.") from None


def _describe(problem: ErrorDetails) -> str:
    path = [part[:80] for part in problem["loc"] if isinstance(part, str) and part != "[key]"]
    key = ".".join(path)
    if problem["type"] != "extra_forbidden":
        reason = _ADVICE.get(problem["type"]) or problem["msg"].removeprefix("Value error, ")[:400]
        return f"{key}: {reason}" if key else reason
    table = (_TABLES | {"exclude": model.Exclusion})[path[-2]] if len(path) > 1 else Recipe
    name, known = path[-1].lower().replace("_", "-"), _keys_of(table)
    homes = {"above the first [table]": Recipe} | {f"under [{header}]": each for header, each in _TABLES.items()}
    home = next((place for place, each in homes.items() if name in _keys_of(each)), None)
    if home and name not in known:
        return f"unknown key {key!r} (it belongs {home})"
    nearest = difflib.get_close_matches(name, known, n=1)
    return f"unknown key {key!r} " + (f"(did you mean {nearest[0]!r}?)" if nearest else f"(known: {', '.join(known)})")


def _keys_of(table: type[model.Table]) -> list[str]:
    return [field.alias or name for name, field in table.model_fields.items()]
