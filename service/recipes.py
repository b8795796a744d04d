"""A recipe says how a project builds. This is its format, and the one place that reads it."""

import difflib
import tomllib
from collections.abc import Mapping
from pathlib import PurePosixPath
from typing import Annotated, Any

from packaging.requirements import InvalidRequirement, Requirement
from pydantic import AfterValidator, BaseModel, ConfigDict, StringConstraints, ValidationError
from pydantic_core import ErrorDetails

from wheelyard.core.errors import InputError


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


def parse_toml(text: str, origin: str) -> dict[str, Any]:
    try:
        return tomllib.loads(text.removeprefix("\ufeff"))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError("bad-toml", f"{origin} is not valid TOML: {error}.", "Correct that line.") from None


def parse_recipe(text: str, origin: str = "The recipe") -> Recipe:
    return recipe_from_table(parse_toml(text, origin), origin)


def recipe_from_table(table: Mapping[str, Any], origin: str) -> Recipe:
    try:
        return Recipe.model_validate(table)
    except ValidationError as error:
        problems = "; ".join(_describe(problem) for problem in error.errors()[:5])
        raise InputError("bad-recipe", f"{origin}: {problems}.", "docs/recipes.md lists every key.") from None


def _describe(problem: ErrorDetails) -> str:
    key = ".".join(str(part) for part in problem["loc"])
    if problem["type"] != "extra_forbidden":
        return f"{key}: {problem['msg'].removeprefix('Value error, ')}"
    table = WheelTest if problem["loc"][0] == "test" and len(problem["loc"]) > 1 else Recipe
    known = [field.alias or name for name, field in table.model_fields.items()]
    nearest = difflib.get_close_matches(str(problem["loc"][-1]), known, n=1)
    return f"unknown key {key!r} " + (f"(did you mean {nearest[0]!r}?)" if nearest else f"(known: {', '.join(known)})")
