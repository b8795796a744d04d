"""Reads the entries of `requires`, and the requirements files and constraints files that they name."""

import json
import os
import posixpath
import re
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
_VARIABLE = re.compile(r"\$\{[A-Z0-9_]+\}")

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
    """An entry's options apply to its own requirements. If it has none, they apply to every requirement."""
    reader = _Reader(tree, allowed, report)
    installs = [reader.install_of(entry) for entry in dict.fromkeys(entries)]
    given = dict(option for install in installs for option in install.options)
    if "--no-index" in given and "--find-links" not in given:
        reader.ignore("`requires`", "--no-index", "no --find-links can be used. The worker's index is used")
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
class _Install:
    """What one entry asks for, with the files that it names. It is like one run of `pip install`."""

    requirements: list[_Named] = field(default_factory=list)
    constraints: list[_Named] = field(default_factory=list)
    options: list[Option] = field(default_factory=list)
    extras: list[str] = field(default_factory=list)
    # Each file that was read, with the option that named it.
    files: set[Option] = field(default_factory=set)


class _Reader:
    def __init__(self, tree: Path, allowed: AllowedAddresses, report: Callable[[Finding], None]) -> None:
        self._tree = tree
        self._allowed = allowed
        self._report = report
        self._files_read = self._bytes_read = 0

    def install_of(self, entry: str) -> _Install:
        install = _Install()
        self._take(install, _parsed(entry, "`requires`"), "`requires`", (), is_constraint=False)
        return install

    def _take(
        self, install: _Install, line: PipLine, place: str, parents: tuple[str, ...], *, is_constraint: bool
    ) -> None:
        """`parents` are the files that are being read, outermost first."""
        digests = [value.partition(":") for flag, value in line.options if flag == "--hash"]
        hashes = tuple(digest for algorithm, _, digest in digests if algorithm == "sha256")
        if digests and not hashes:
            self.ignore(place, "--hash", "only SHA-256 is checked. Write --hash=sha256:")
        named = install.constraints if is_constraint else install.requirements
        named += [(text, hashes) for text in line.requirements]
        for path in line.paths:
            if (extras := extras_of_project(path)) is None:
                self.ignore(place, path, "nothing is installed from a path. Write a name, or NAME @ URL")
            install.extras += extras or ()
        for flag in line.ignored:
            self.ignore(place, flag, "Wheelyard does not have that option. Pin the versions that you need")
        for flag, value in line.options:
            if flag in FILE_OPTIONS:
                self._take_file(install, flag, value, place, parents)
            elif flag != "--hash" and (flag not in ADDRESS_OPTIONS or self._is_reachable(flag, value, place)):
                install.options.append((flag, value))

    def _take_file(self, install: _Install, flag: str, path: str, place: str, parents: tuple[str, ...]) -> None:
        if "://" in path:
            raise _bad(f"{place} reads requirements from {shown(path)}.", "Commit that file, and name its path.")
        name = posixpath.normpath(posixpath.join(posixpath.dirname(parents[-1]) if parents else "", path))
        if name in parents:
            circle = " includes ".join([*parents[parents.index(name) :], name])
            raise _bad(f"The requirements file {name} includes itself: {circle}.", f"Remove {place}.")
        if (flag, name) not in install.files:
            install.files.add((flag, name))
            for number, text in _lines_of(self._text(name, place)):
                inner = f"line {number} of {name}"
                self._take(install, _parsed(text, inner), inner, (*parents, name), is_constraint=flag == "--constraint")

    def _text(self, name: str, place: str) -> str:
        path = self._tree / name
        if "\0" in name or not os.path.isfile(path) or not is_inside(self._tree, path):  # noqa: PTH113 (never raises)
            message = f"The requirements file {shown(name)} is not in the source."
            raise _bad(
                message, f"Correct its path, in {place}. Letter case matters, and a link must stay in the source."
            )
        self._files_read += 1
        self._bytes_read += path.stat().st_size
        if self._files_read > MOST_REQUIREMENT_FILES or self._bytes_read > LARGEST_REQUIREMENT_FILES:
            limit = f"{MOST_REQUIREMENT_FILES} files, of {LARGEST_REQUIREMENT_FILES >> 20} MiB in all"
            raise _bad(
                f"With {name}, the requirements files pass the limit of {limit}.", "Name fewer or smaller files."
            )
        content = path.read_bytes()
        # As in pip, a byte-order mark selects UTF-16 or UTF-32. Other encodings differ from UTF-8 only in comments.
        return content.decode(json.detect_encoding(content), errors="replace")

    def _is_reachable(self, flag: str, address: str, place: str) -> bool:
        reason = why_unreachable(address, self._allowed)
        # Another index could have a stranger's package of the same name.
        if reason and flag == "--index-url":
            problem, _, hint = reason.partition(". ")
            raise InputError(
                "address-not-allowed", f"In {place}, the index is {shown(address)}, but {problem}.", f"{hint}."
            )
        if reason:
            self.ignore(place, f"{flag} {address}", reason)
        return reason is None

    def ignore(self, place: str, what: str, reason: str) -> None:
        self._report(Finding.warning("not-honoured", f"In {place}, {shown(what)} is ignored: {reason}."))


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


def _parsed(text: str, place: str) -> PipLine:
    try:
        line = parse_line(text)
    except ValueError as error:
        raise _bad(f"In {place}, {error}.", "Write it as in a requirements file of pip's, such as numpy>=2.") from None
    if variable := _VARIABLE.search(" ".join(line.requirements)):
        raise _bad(
            f"In {place}, {variable[0]} has no value: a build sees none of the worker's variables.", "Write it out."
        )
    return line


def _bad(message: str, hint: str) -> InputError:
    return InputError("bad-requirement", message, hint)
