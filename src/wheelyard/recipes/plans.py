"""Turns a recipe into the plan of one build, by merging in [gpu] and the overrides that match."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any, Self

from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from pydantic import Field, StrictBool

from wheelyard.core.addresses import hide_credentials
from wheelyard.core.errors import InputError, list_choices
from wheelyard.core.platforms import NATIVE, SPECS
from wheelyard.core.targets import LINUX, PYTHONS, Target, variant_of
from wheelyard.core.toolchains import CUDAS, DEFAULT_ARCHITECTURES, DEFAULT_CUDA
from wheelyard.recipes import values
from wheelyard.recipes.model import Gpu, Keys, Override, Recipe
from wheelyard.recipes.own_wheels import OwnWheelChannels

_SELECTORS = {"gpu", "overrides", "branch", "python", "platform", "inherit", "matrix"}
_REPLACED_LISTS = {"architectures", "wheels", "targets"}
_LIBRARY_KEYS = {spec.libraries_key for spec in SPECS.values()}
_NAMED_LISTS = {"requires", *_LIBRARY_KEYS}
_FREE_TABLES = {"env", "config-settings", "defines", "own-wheels"}


class Plan(Gpu):
    """The recipe as it applies to one build. `cuda` is None when GPU is off."""

    platform: values.Platform = LINUX
    against: tuple[values.FrameworkText, ...] = Field(default=(), exclude_if=lambda frameworks: not frameworks)
    # Kept out of locks, which have what was added among their `packages`.
    auto_fix: StrictBool = Field(default=True, exclude=True)
    # Kept out of locks, which have the hash of each wheel that was taken.
    own_wheels: OwnWheelChannels = Field(default={}, exclude=True)

    @property
    def variant(self) -> str:
        return variant_of(self.cuda, self.against)

    @property
    def gpu_architectures(self) -> tuple[str, ...]:
        if self.architectures or not self.cuda:
            return self.architectures
        return CUDAS[self.cuda].default_architectures if self.cuda in CUDAS else DEFAULT_ARCHITECTURES

    @property
    def uses_backend(self) -> bool:
        return self.command is None and self.cmake is None

    @property
    def hermetic(self) -> bool:
        return self.image is None and not self.network

    @property
    def records_downloads(self) -> bool:
        return bool(self.download_hosts) and not self.network

    @property
    def may_download(self) -> bool:
        return self.network or bool(self.download_hosts)

    def without_credentials(self) -> Self:
        """Return the plan for a lock, which anyone may read. A requirement's URL can hold a password or a token."""
        test = self.test.model_copy(update={"requires": tuple(map(hide_credentials, self.test.requires))})
        return self.model_copy(update={"requires": tuple(map(hide_credentials, self.requires)), "test": test})


def make_plan(recipe: Recipe, target: Target, ref_name: str | None, inherited: Recipe | None = None) -> Plan:
    given = _tables_for(recipe, target, ref_name)
    tables = [*(_tables_for(inherited, target, ref_name) if inherited else ()), *given]
    merged: dict[str, Any] = {"cuda": target.named_cuda or DEFAULT_CUDA} if target.gpu else {}
    for table in tables:
        if table.command is not None or table.cmake is not None:
            merged.pop("command" if table.cmake is not None else "cmake", None)
        merged = merge_tables(merged, table.model_dump(mode="json", exclude_unset=True, exclude=_SELECTORS))
    for key in _LIBRARY_KEYS - {NATIVE.libraries_key, target.spec.libraries_key}:
        merged.pop(key, None)  # another platform's libraries
    # An own image has the CUDA that the recipe says. A source's recipe, the inherited one, is not granted an image.
    if not any(table.image for table in given):
        merged |= {"cuda": target.named_cuda} if target.named_cuda else {}
        if cuda := CUDAS.get(merged.get("cuda", "")):
            merged.setdefault("gcc", cuda.default_gcc)
    return Plan.model_validate(merged | {"platform": target.platform, "against": target.against})


def _tables_for(recipe: Recipe, target: Target, ref_name: str | None) -> list[Keys]:
    chosen: list[Recipe | Override] = [recipe, *(each for each in recipe.overrides if matches(each, target, ref_name))]
    return [*chosen, *(table.gpu for table in chosen if target.gpu)]


@dataclass(frozen=True)
class ToolchainConflict:
    """A choice in the recipe that cannot work with the request, or with another choice."""

    error: InputError
    subject: str | None = None
    # The change of the recipe that would resolve it.
    change: Mapping[str, Any] = field(default_factory=dict)
    # The recipe key to unset, so that preflight can still choose an image and report other problems.
    ignoring: str | None = None

    @classmethod
    def no_builder(cls, message: str, hint: str, *, ignoring: str) -> Self:
        return cls(InputError("bad-toolchain", message, hint), ignoring=ignoring)


def target_conflicts(plan: Plan, target: Target) -> Iterator[ToolchainConflict]:
    if plan.requires_python and not _selects(plan.requires_python, target):
        fitting = [python for python in PYTHONS if _selects(plan.requires_python, Target(python))]
        message = f"The recipe is for Python {plan.requires_python}, and {target.python} was asked for."
        yield ToolchainConflict(InputError("wrong-python", message, f"Choose from: {list_choices(fitting)}."), "python")
    if plan.image and not target.spec.allows_own_image:
        yield ToolchainConflict.no_builder(
            f"A {target.spec.title} wheel cannot be built in an image of your own.",
            f'Move `image` into an override with platform = "{LINUX}".',
            ignoring="image",
        )


def _selects(selector: str, target: Target) -> bool:
    return selector == target.python if selector[0].isdigit() else target.version in SpecifierSet(selector)


def matches(override: Override, target: Target, ref_name: str | None) -> bool:
    on_python = any(_selects(selector, target) for selector in override.python)
    on_branch = ref_name is not None and any(fnmatchcase(ref_name, glob) for glob in override.branch)
    on_platform = target.platform in override.platform or not override.platform
    return (on_branch or not override.branch) and (on_python or not override.python) and on_platform


def merge_tables(lower: dict[str, Any], upper: dict[str, Any]) -> dict[str, Any]:
    merged = dict(lower)
    for key, value in upper.items():
        earlier = lower.get(key)
        if isinstance(earlier, dict) and isinstance(value, dict):
            merged[key] = earlier | value if key in _FREE_TABLES else merge_tables(earlier, value)
        elif isinstance(earlier, list) and key not in _REPLACED_LISTS:
            replaced = {subject_of(key, item) for item in value} - {None}
            merged[key] = [item for item in earlier if subject_of(key, item) not in replaced] + value
        else:
            merged[key] = value
    return merged


def subject_of(key: str, item: Any) -> str | None:
    """Return the package or download path that a list item is about. A later item about it replaces an earlier one."""
    if key == "downloads":
        return str(item["path"])
    found = re.match(r"\w[\w.-]*", item) if key in _NAMED_LISTS else None
    return canonicalize_name(found[0]) if found else None
