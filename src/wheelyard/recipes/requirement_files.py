"""Reads the entries of `requires`, and the requirements files and constraints files that they name."""

import json
import os
import posixpath
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from wheelyard.core.addresses import AllowedAddresses, host_of
from wheelyard.core.errors import InputError
from wheelyard.core.files import is_inside
from wheelyard.core.limits import LARGEST_REQUIREMENT_FILES, MOST_REQUIREMENT_FILES
from wheelyard.core.records import Finding
from wheelyard.recipes.pip_lines import ADDRESS_OPTIONS, FILE_OPTIONS, Option, PipLine, parse_line, shown
from wheelyard.recipes.requirements import Requirements, Search, Wanted, is_pypi

_THE_PROJECT = re.compile(r"(?:file:)?(?:\.|\{project\}|\{package\}|/project)/?(?:\[([\w,. -]*)\])?")
_COMMENT = re.compile(r"(?:^|\s)#.*")
VARIABLE = re.compile(r"\$\{[A-Z0-9_]+\}")

# A requirement, and its hashes.
_Named = tuple[str, tuple[str, ...]]


def extras_of_project(path: str) -> list[str] | None:
    """Return the extras in a path such as `.[test]`, or None if the path is not that of the project itself."""
    found = _THE_PROJECT.fullmatch(path)
    return re.findall(r"\w[\w.-]*", found[1] or "") if found else None


def why_unreachable(address: str, allowed: AllowedAddresses) -> str | None:
    """Say why an index or a page of links cannot be used, and what to do about it."""
    if is_pypi(address):
        return None
    if "$" in address:
        return "a build sees none of the worker's variables. Write the whole URL"
    if not (address.startswith(("http://", "https://")) and (host := host_of(address))):
        return "it is not an http or https URL. Serve the files on an allowed host"
    if host not in allowed.hosts:
        return f"{host} is not an allowed host. If you trust it, add it to WHEELYARD_ALLOWED_HOSTS"
    return None


def read_requirements(
    tree: Path, entries: Iterable[str], allowed: AllowedAddresses, report: Callable[[Finding], None]
) -> Requirements:
    reader = _SourceReader(tree, allowed, report)
    return requirements_of([reader.install_of(entry) for entry in dict.fromkeys(entries)], reader, "`requires`")


def requirements_of(installs: list["Install"], reader: "LineReader", place: str) -> Requirements:
    """An install's options apply to its own requirements. If it has none, they apply to every requirement."""
    given = dict(option for install in installs for option in install.options)
    if "--no-index" in given and "--find-links" not in given:
        reader.ignore(place, "--no-index", "no --find-links can be used. The worker's index is used")
        for install in installs:
            install.options = [option for option in install.options if option[0] != "--no-index"]
    options = [option for install in installs if not install.requirements for option in install.options]
    shared = Search().with_options(options)
    wanted = [
        Wanted(text, search, hashes)
        for install in installs
        for search in [shared.with_options(install.options)]
        for text, hashes in install.requirements
    ]
    constraints = (Wanted(text, hashes=hashes) for install in installs for text, hashes in install.constraints)
    return Requirements(
        wanted=tuple(dict.fromkeys(wanted)),
        constraints=tuple(dict.fromkeys(constraints)),
        search=shared,
        replaces_declared=("--no-build-isolation", "") in options,
        extras=tuple(extra for install in installs for extra in install.extras),
    )


@dataclass
class Install:
    """What one entry asks for, with the files that it names. It is like one run of `pip install`."""

    requirements: list[_Named] = field(default_factory=list)
    constraints: list[_Named] = field(default_factory=list)
    options: list[Option] = field(default_factory=list)
    extras: list[str] = field(default_factory=list)
    # Each file that was read, with the option that named it.
    files: set[Option] = field(default_factory=set)


class LineReader(ABC):
    """Follows pip's lines into the files that they include. A subclass says what the lines may name."""

    def __init__(self, report: Callable[[Finding], None]) -> None:
        self._report = report

    @abstractmethod
    def _text(self, name: str, place: str) -> str: ...

    @abstractmethod
    def _parse(self, text: str, place: str) -> PipLine: ...

    @abstractmethod
    def _requirements_in(self, install: Install, line: PipLine, place: str, folder: str) -> list[str]:
        """`folder` is that of the line's file."""

    @abstractmethod
    def _address(self, flag: str, address: str, place: str, folder: str) -> str | None:
        """Return the address to use for an index or a page of links, or None to ignore it."""

    def _take(
        self, install: Install, line: PipLine, place: str, parents: tuple[str, ...], *, is_constraint: bool
    ) -> None:
        """`parents` are the files that are being read, outermost first."""
        folder = posixpath.dirname(parents[-1]) if parents else ""
        digests = [value.partition(":") for flag, value in line.options if flag == "--hash"]
        hashes = tuple(digest for algorithm, _, digest in digests if algorithm == "sha256")
        if digests and not hashes:
            self.ignore(place, "--hash", "only SHA-256 is checked. Write --hash=sha256:")
        named = install.constraints if is_constraint else install.requirements
        named += [(text, hashes) for text in self._requirements_in(install, line, place, folder)]
        for flag in line.ignored:
            self.ignore(place, flag, "Wheelyard does not have that option. Pin the versions that you need")
        for flag, value in line.options:
            if flag in FILE_OPTIONS:
                if "://" in value:
                    hint = "Commit that file, or save a copy of it, and name its path."
                    raise bad_requirement(f"In {place}, requirements are read from {shown(value)}.", hint)
                self.take_file(install, flag, posixpath.normpath(posixpath.join(folder, value)), place, parents)
            elif flag in ADDRESS_OPTIONS:
                if address := self._address(flag, value, place, folder):
                    install.options.append((flag, address))
            elif flag != "--hash":
                install.options.append((flag, value))

    def take_file(self, install: Install, flag: str, name: str, place: str, parents: tuple[str, ...] = ()) -> None:
        if name in parents:
            circle = " includes ".join([*parents[parents.index(name) :], name])
            raise bad_requirement(f"The requirements file {name} includes itself: {circle}.", f"Remove {place}.")
        if (flag, name) not in install.files:
            install.files.add((flag, name))
            for number, text in _lines_of(self._text(name, place)):
                inner = f"line {number} of {name}"
                line = self._parse(text, inner)
                self._take(install, line, inner, (*parents, name), is_constraint=flag == "--constraint")

    def ignore(self, place: str, what: str, reason: str) -> None:
        self._report(Finding.warning("not-honoured", f"In {place}, {shown(what)} is ignored: {reason}."))


class FileBudget:
    """Counts the files of one list of requirements against the limits."""

    def __init__(self) -> None:
        self._files = self._bytes = 0

    def spend(self, name: str, size: int) -> None:
        self._files, self._bytes = self._files + 1, self._bytes + size
        if self._files > MOST_REQUIREMENT_FILES or self._bytes > LARGEST_REQUIREMENT_FILES:
            limit = f"{MOST_REQUIREMENT_FILES} files, of {LARGEST_REQUIREMENT_FILES >> 20} MiB in all"
            raise bad_requirement(
                f"With {name}, the requirements files pass the limit of {limit}.", "Name fewer or smaller files."
            )


class _SourceReader(LineReader):
    """Reads a recipe's entries, whose files are in the source."""

    def __init__(self, tree: Path, allowed: AllowedAddresses, report: Callable[[Finding], None]) -> None:
        super().__init__(report)
        self._tree, self._allowed, self._budget = tree, allowed, FileBudget()

    def install_of(self, entry: str) -> Install:
        install = Install()
        self._take(install, self._parse(entry, "`requires`"), "`requires`", (), is_constraint=False)
        return install

    def _parse(self, text: str, place: str) -> PipLine:
        line = parsed_at(text, place)
        if variable := VARIABLE.search(" ".join(line.requirements)):
            message = f"In {place}, {variable[0]} has no value: a build sees none of the worker's variables."
            raise bad_requirement(message, "Write it out.")
        return line

    def _requirements_in(self, install: Install, line: PipLine, place: str, folder: str) -> list[str]:
        for path in line.paths:
            if (extras := extras_of_project(path)) is None:
                self.ignore(place, path, "nothing is installed from a path. Write a name, or NAME @ URL")
            install.extras += extras or ()
        return line.requirements

    def _text(self, name: str, place: str) -> str:
        path = self._tree / name
        if "\0" in name or not os.path.isfile(path) or not is_inside(self._tree, path):  # noqa: PTH113 (never raises)
            message = f"The requirements file {shown(name)} is not in the source."
            raise bad_requirement(
                message, f"Correct its path, in {place}. Letter case matters, and a link must stay in the source."
            )
        self._budget.spend(name, path.stat().st_size)
        return decoded(path.read_bytes())

    def _address(self, flag: str, address: str, place: str, folder: str) -> str | None:
        reason = why_unreachable(address, self._allowed)
        # Another index could have a stranger's package of the same name.
        if reason and flag == "--index-url":
            problem, _, hint = reason.partition(". ")
            raise InputError(
                "address-not-allowed", f"In {place}, the index is {shown(address)}, but {problem}.", f"{hint}."
            )
        if reason:
            self.ignore(place, f"{flag} {address}", reason)
        return None if reason else address


def decoded(content: bytes) -> str:
    """As in pip, a byte-order mark selects UTF-16 or UTF-32. Other encodings differ from UTF-8 only in comments."""
    return content.decode(json.detect_encoding(content), errors="replace")


def _lines_of(text: str) -> Iterator[tuple[int, str]]:
    """Yield each line that is not blank with its number, joined with its continuations and without its comment."""
    parts: list[str] = []
    for number, line in enumerate([*text.splitlines(), ""], start=1):
        # Files that were joined have a byte-order mark in the middle, and pasted lines have no-break spaces.
        line = _COMMENT.sub("", line.replace("\ufeff", "").replace("\u00a0", " ")).rstrip()
        parts.append(line.removesuffix("\\"))
        if not line.endswith("\\"):
            if whole := "".join(parts).strip():
                yield number - len(parts) + 1, whole
            parts = []


def parsed_at(text: str, place: str) -> PipLine:
    try:
        return parse_line(text)
    except ValueError as error:
        hint = "Write it as in a requirements file of pip's, such as numpy>=2."
        raise bad_requirement(f"In {place}, {error}.", hint) from None


def bad_requirement(message: str, hint: str) -> InputError:
    return InputError("bad-requirement", message, hint)
