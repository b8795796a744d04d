"""A recipe says how a project builds. This is its format, and the one place that reads it."""

import difflib
import re
import tomllib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Annotated, Any

from packaging.requirements import InvalidRequirement, Requirement
from pydantic import AfterValidator, BaseModel, ConfigDict, StringConstraints, ValidationError
from pydantic_core import ErrorDetails

from wheelyard.core.errors import InputError, TooLargeError
from wheelyard.service.limits import LARGEST_RECIPE
from wheelyard.service.toml_lines import KeyLines

_FAULTS_IN_MESSAGE = 5


def _requirement(text: str) -> str:
    try:
        Requirement(text)
    except InvalidRequirement as error:
        raise ValueError(f"{text!r} is no requirement: {str(error).splitlines()[0]}") from None
    return text


def _inner_path(text: str) -> str:
    path = PurePosixPath(text)
    if path.is_absolute() or ".." in path.parts:
        raise ValueError("the path must be relative, and stay inside the project")
    return str(path)


Text = Annotated[str, StringConstraints(pattern=r"^[^\x00]*$")]
RequirementText = Annotated[Text, AfterValidator(_requirement)]
InnerPath = Annotated[Text, AfterValidator(_inner_path)]
VariableName = Annotated[str, StringConstraints(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")]


class _Table(BaseModel):
    model_config = ConfigDict(
        frozen=True, extra="forbid", alias_generator=lambda name: name.replace("_", "-"), serialize_by_alias=True
    )


class WheelTest(_Table):
    command: Text | None = None
    expect: Text | None = None
    requires: tuple[RequirementText, ...] = ()


class Recipe(_Table):
    package_dir: InnerPath = "."
    requires: tuple[RequirementText, ...] = ()
    env: dict[VariableName, Text] = {}
    config_settings: dict[Text, Text | list[Text]] = {}
    test: WheelTest = WheelTest()


@dataclass(frozen=True)
class Fault:
    line: int | None
    message: str

    def __str__(self) -> str:
        return f"line {self.line}: {self.message}" if self.line else self.message


class RecipeError(InputError):
    def __init__(self, code: str, origin: str, faults: Sequence[Fault], hint: str) -> None:
        super().__init__(code, f"{origin}, {'; '.join(map(str, faults[:_FAULTS_IN_MESSAGE]))}.", hint)
        self.faults = faults


def parse_toml(text: str, origin: str) -> dict[str, Any]:
    try:
        text.encode()
        return tomllib.loads(text.removeprefix("\ufeff"))
    except (ValueError, RecursionError) as error:
        reason, _, place = str(error).partition(" (at ")
        found = re.match(r"line ([0-9]+)", place)
        fault = Fault(int(found[1]) if found else len(text.rstrip().split("\n")), f"not valid TOML: {reason}")
        raise RecipeError("bad-toml", origin, [fault], "Correct that line.") from None


def parse_recipe(text: str, origin: str = "The recipe", within: tuple[str, ...] = ()) -> Recipe:
    """`within` names the table that holds the recipe, in a file that holds more."""
    if not within and len(text.encode(errors="replace")) > LARGEST_RECIPE:
        raise TooLargeError(
            "recipe-too-large", f"{origin} is larger than {LARGEST_RECIPE >> 10} KiB.", "Move scripts into the source."
        )
    table = parse_toml(text, origin)
    for key in within:
        table = table[key]
    try:
        return Recipe.model_validate(table)
    except ValidationError as error:
        lines = KeyLines(text.removeprefix("\ufeff"))
        located = [Fault(lines.line_of((*within, *problem["loc"])), _describe(problem)) for problem in error.errors()]
        located.sort(key=lambda fault: fault.line or 0)
        raise RecipeError("bad-recipe", origin, located, "docs/recipes.md lists every key.") from None


def _describe(problem: ErrorDetails) -> str:
    key = ".".join(str(part) for part in problem["loc"])
    if problem["type"] != "extra_forbidden":
        return f"{key}: {problem['msg'].removeprefix('Value error, ')}"
    table = WheelTest if problem["loc"][0] == "test" and len(problem["loc"]) > 1 else Recipe
    known = [field.alias or name for name, field in table.model_fields.items()]
    nearest = difflib.get_close_matches(str(problem["loc"][-1]), known, n=1)
    return f"unknown key {key!r} " + (f"(did you mean {nearest[0]!r}?)" if nearest else f"(known: {', '.join(known)})")
