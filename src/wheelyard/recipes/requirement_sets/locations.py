"""Checks the addresses in requirements, and turns a local path into `NAME @ file://...`."""

import re
from pathlib import Path
from urllib.parse import parse_qs, unquote, urlencode

from packaging.requirements import Requirement

from wheelyard.core.errors import InputError
from wheelyard.core.requirements import read_requirement
from wheelyard.recipes.pip_lines import shown
from wheelyard.recipes.requirement_files import bad_requirement
from wheelyard.recipes.requirement_sets.files import Files
from wheelyard.recipes.requirement_sets.project_names import name_of
from wheelyard.recipes.requirements import is_pypi

_REMOTE = re.compile(r"(?!(?:git\+)?file:)[a-z][a-z0-9+.-]*://", re.IGNORECASE)
_FILE_SCHEME = re.compile(r"file:(?://localhost(?=/)|//)?", re.IGNORECASE)
_EXTRAS = re.compile(r"\[[\w,. -]*\]$")


def is_remote(address: str) -> bool:
    return bool(_REMOTE.match(address))


def requirement_at(text: str, place: str) -> Requirement:
    try:
        return read_requirement(text.replace("\u00a0", " ").strip())
    except ValueError as error:
        message = f"In {place}, {shown(text)!r} is not one requirement: {shown(str(error))}."
        raise bad_requirement(message, "Write it as PEP 508 does, such as numpy>=2.") from None


def located(text: str, files: Files, place: str, *folders: str) -> str:
    """Return a requirement whose URL, if it has one, is absolute and allowed."""
    if "@" not in text or not (requirement := requirement_at(text, place)).url:
        return text
    requirement.url = url_at(requirement.url, files, place, *folders)
    return str(requirement)


def url_at(address: str, files: Files, place: str, *folders: str) -> str:
    if re.match(r"(?:hg|svn|bzr)\+", address):
        message = f"In {place}, {shown(address)} is in a version control system other than git."
        raise bad_requirement(message, "Give the URL of an archive of its source.")
    if is_remote(address):
        files.admit(address.removeprefix("git+"), place)
        return address
    plain, mark, fragment = address.partition("#")
    git = "git+" * plain.startswith("git+")
    written, at, ref = plain.removeprefix(git).partition("@") if git else (plain, "", "")
    return git + files.path(_path_in(written), place, *folders).as_uri() + at + ref + mark + fragment


def with_fragment(url: str, **values: str | None) -> str:
    fragment = urlencode({key: value for key, value in values.items() if value}, safe="/")
    return f"{url.partition('#')[0]}#{fragment}" if fragment else url


def requirement_for_path(text: str, files: Files, place: str, folder: str) -> str:
    """`text` is a path as pip takes it, with extras and a marker. As in pip, it starts at the current folder."""
    written, _, marker = (part.strip() for part in text.partition(";"))
    extras = found[0] if (found := _EXTRAS.search(written)) else ""
    written, _, fragment = written.removesuffix(extras).partition("#")
    given = {key: values[0] for key, values in parse_qs(fragment).items()}
    path = files.path(_path_in(written), place, "", folder)
    name = given.get("egg") or name_of(path / given.get("subdirectory", ""))
    if name is None:
        path = files.path(_path_in(written), place, folder, "")
        name = name_of(path / given.get("subdirectory", ""))
    if name is None:
        raise _nameless(path, written, place)
    url = with_fragment(path.as_uri(), subdirectory=given.get("subdirectory"))
    return str(requirement_at(f"{name}{extras} @ {url}" + f" ; {marker}" * bool(marker), place))


def index_at(flag: str, address: str, files: Files, place: str, folder: str) -> str:
    """Return the address to use for an index, or for --find-links."""
    if is_pypi(address):
        return address
    if address.startswith(("http://", "https://")):
        files.admit(address, place)
        return address
    if flag == "--find-links" and not is_remote(address):
        path = files.path(_path_in(address), place, folder, "")
        if path.is_dir():
            return path.as_uri()
    message = f"In {place}, {flag} {shown(address)} is not an http or https URL."
    raise InputError("address-not-allowed", message, "Give a URL, or a folder of packages as --find-links.")


def _path_in(address: str) -> str:
    return unquote(address[found.end() :]) if (found := _FILE_SCHEME.match(address)) else address


def _nameless(path: Path, written: str, place: str) -> InputError:
    if path.is_dir() and not any((path / name).exists() for name in ("pyproject.toml", "setup.py")):
        message = f"In {place}, {shown(written)!r} has no pyproject.toml and no setup.py."
        return bad_requirement(message, "Give the folder of a Python project.")
    message = f"In {place}, {shown(written)!r} does not say which package it is."
    return bad_requirement(message, f"Write NAME @ {shown(written)}, or include a requirements file with -r.")
