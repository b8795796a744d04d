"""Recognises a file that was given as a source but is something else, and says what to do with it."""

import re
import zipfile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

from packaging.utils import parse_wheel_filename

from wheelyard.core.addresses import hide_credentials, local_path_of
from wheelyard.core.archives import damage_as_value_error, open_archive
from wheelyard.core.errors import InputError


@dataclass(frozen=True)
class _Kind:
    """Each pattern is optional: of the file's name, of its first bytes, and of the names in it if it is an archive."""

    what: str
    hint: str
    name: str = "(?!)"
    start: bytes = b"(?!)"
    members: str = "(?!)"


_KINDS = (
    _Kind(
        "a web page", "Use the address of the file itself, with any login that it needs.", start=rb"(?i)\s*<(!d|html)"
    ),
    _Kind("a Git LFS pointer", "Run `git lfs pull` to get the file itself.", start=rb"version https://git-lfs"),
    _Kind("a git bundle", "Clone it, and give the folder.", start=rb"# v[23] git bundle"),
    _Kind(
        "a wheel, which is already built",
        "Install it with pip. To build it, give its source: {release}, a repository or a folder. "
        "To reproduce a wheel that Wheelyard built, give its .lock.json to `wheelyard rebuild`.",
        name=r"\.whl$",
        members=r"(?m)^[^/\n]+\.dist-info/WHEEL$",
    ),
    _Kind(
        "a binary package",
        "Give the project's repository, folder or sdist, or pypi:NAME==VERSION.",
        name=r"\.(egg|conda|deb|rpm|exe|msi|so|pyd)$",
        members=r"(?m)^EGG-INFO/PKG-INFO$|^pkg-.*\.tar\.zst$",
    ),
    _Kind("a lock", "Give it to `wheelyard rebuild`.", name=r"(^|\.)lock\.json$"),
    _Kind("a bundle", "Give it to `wheelyard rebuild`.", members=r"^lock\.json\nfiles/[0-9a-f]{64}$"),
    _Kind(
        "a backup", "Give it to `wheelyard restore`.", members=r"^manifest\.json\n(.*[0-9a-f]{64}(\.db)?$|admin-token$)"
    ),
    _Kind("a log", "Give it to `wheelyard explain`.", name=r"\.log$"),
    _Kind(
        "one file of a project",
        "Give the folder or the repository that holds it.",
        name=r"^(pyproject\.toml|setup\.cfg|cargo\.toml|cmakelists\.txt|meson\.build|makefile)$|\.(pyx?|c|cc|cpp|rs)$",
    ),
    _Kind(
        "a list of requirements",
        "A build is of one project: give each as pypi:NAME==VERSION. "
        'If a project needs them to build, name them under `requires` in its recipe, as in "-r requirements.txt".',
        name=r"\.(txt|in|lock)$|^(pylock\b.*\.toml|pipfile|environment\.ya?ml)$",
    ),
    _Kind("a recipe", "Give the project as the source, and the recipe with --recipe.", name=r"\.toml$"),
    _Kind(
        "an archive in a format that sdists do not use", "Unpack it, and give the folder.", name=r"\.(7z|rar|zst|lz)$"
    ),
    _Kind("an empty file", "Download it again, or make it with `python -m build`.", start=rb"\Z"),
)


def check_is_source(path: Path, address: str) -> None:
    """Raise if the file at `path`, which came from `address`, is of a known kind that cannot be built."""
    if members := "\n".join(_telling_members(path)):
        kind = next((kind for kind in _KINDS if re.search(kind.members, members)), None)
    else:
        with path.open("rb") as file:
            start, name = file.read(256), _name_in(address)
        kind = next((kind for kind in _KINDS if re.match(kind.start, start) or re.search(kind.name, name, re.I)), None)
    if kind:
        raise _refusal(kind, address)


def mistaken_url(url: str) -> InputError | None:
    """Return what to say about a URL that has no repository, if it ends in a file's name."""
    if not re.search(r"\.(whl|egg|txt|toml|lock\.json)$", name := _name_in(url), re.I):
        return None  # repositories have names such as llama.cpp
    return _refusal(next(kind for kind in _KINDS if re.search(kind.name, name, re.I)), url)


def _telling_members(path: Path) -> list[str]:
    """Return the names in a zip, or the first two in a tar, whose others would take long to reach."""
    with suppress(ValueError), damage_as_value_error(), open_archive(path) as archive:
        if isinstance(archive, zipfile.ZipFile):
            return archive.namelist()
        return [member.name for member in (archive.next(), archive.next()) if member]
    return []


def _name_in(address: str) -> str:
    path = local_path_of(address) or Path(unquote(re.split("[?#]", address)[0]))
    return path.name


def _refusal(kind: _Kind, address: str) -> InputError:
    release = "pypi:NAME==VERSION"
    with suppress(ValueError):
        release = "pypi:{}=={}".format(*parse_wheel_filename(_name_in(address)))
    message = f"{hide_credentials(address)} is {kind.what}, not a project's source."
    return InputError("not-a-source", message, kind.hint.format(release=release))
