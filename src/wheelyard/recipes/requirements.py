"""A list of Python requirements once its files are read: what is wanted, and how each is looked for."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Self

from packaging.utils import canonicalize_name

from wheelyard.core.addresses import hide_credentials
from wheelyard.recipes.pip_lines import Option

# The worker's index stands in for these, since it is PyPI or a mirror of it.
_PYPI = re.compile(r"https?://(?:pypi\.org|pypi\.python\.org)/simple/?", re.IGNORECASE)
WORKERS_INDEX = ""
_ALL = ":all:"


@dataclass(frozen=True)
class Search:
    """Where a requirement and its dependencies are looked for, and which files may be chosen."""

    index: str | None = WORKERS_INDEX
    extra_indexes: tuple[str, ...] = ()
    # As in uv, the first of these that has a project is the only one used for it.
    first_indexes: tuple[str, ...] = ()
    link_pages: tuple[str, ...] = ()
    prereleases: bool = False
    prefers_wheels: bool = False
    dependencies: bool = True
    # Each --only-binary (True) and --no-binary (False), with one name or `:all:`.
    formats: tuple[tuple[bool, str], ...] = ()
    # The framework comes only from the first of the admin's indexes that has it. Its dependencies may come from any.
    framework: str | None = None
    framework_indexes: tuple[str, ...] = ()

    @property
    def indexes(self) -> tuple[str | None, ...]:
        return (self.index, *self.extra_indexes, *self.first_indexes, *self.link_pages)

    def with_options(self, options: Iterable[Option]) -> Self:
        search = self
        for flag, value in options:
            search = search._with_option(flag, value)
        return search

    def _with_option(self, flag: str, value: str) -> Self:
        index = WORKERS_INDEX if is_pypi(value) else value
        match flag:
            case "--index-url":
                return replace(self, index=index)
            case "--extra-index-url":
                return replace(self, extra_indexes=(*self.extra_indexes, index))
            case "--index":
                return replace(self, first_indexes=(*self.first_indexes, index))
            case "--find-links":
                return replace(self, link_pages=(*self.link_pages, value))
            case "--no-index":
                return replace(self, index=None, extra_indexes=(), first_indexes=())
            case "--only-binary" | "--no-binary":
                return replace(self, formats=_with_formats(self.formats, flag == "--only-binary", value))
        return replace(
            self,
            prereleases=self.prereleases or flag == "--pre",
            prefers_wheels=self.prefers_wheels or flag == "--prefer-binary",
            dependencies=self.dependencies and flag != "--no-deps",
        )

    def accepts(self, name: str, *, is_wheel: bool) -> bool:
        only_wheels = {subject: wheels for wheels, subject in self.formats}
        return only_wheels.get(name, only_wheels.get(_ALL, is_wheel)) == is_wheel


def is_pypi(url: str) -> bool:
    return _PYPI.fullmatch(url) is not None


def _with_formats(formats: tuple[tuple[bool, str], ...], wheels: bool, names: str) -> tuple[tuple[bool, str], ...]:
    for name in names.split(","):
        if name == ":none:":
            formats = tuple(each for each in formats if each[0] != wheels)
        else:
            formats = ((wheels, _ALL),) if name == _ALL else (*formats, (wheels, canonicalize_name(name.strip())))
    return formats


@dataclass(frozen=True)
class Wanted:
    """One requirement. Its text, and the addresses in its search, may hold credentials."""

    text: str
    search: Search = Search()
    # The SHA-256 of each file that may be chosen. If it is empty, any may.
    hashes: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        return name_in(self.text)

    @property
    def public_text(self) -> str:
        return hide_credentials(self.text)


def name_in(requirement: str) -> str:
    return canonicalize_name(re.split(r"[^\w.-]", requirement.strip())[0])


@dataclass(frozen=True)
class Requirements:
    wanted: tuple[Wanted, ...] = ()
    # These limit the version of a package that something else requires.
    constraints: tuple[Wanted, ...] = ()
    # For requirements from elsewhere: those of [build-system], or the wheel's dependencies.
    search: Search = Search()
    # Set by --no-build-isolation: `wanted` replaces what [build-system] says about the same packages.
    replaces_declared: bool = False
    # The extras with which a file installs the project itself, as in `-e .[test]`.
    extras: tuple[str, ...] = ()

    @property
    def public_texts(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(each.public_text for each in self.wanted))
