"""Reads a file on this machine, or the files that were uploaded, in whichever format it has."""

import os
import posixpath
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from wheelyard.core.addresses import AllowedAddresses
from wheelyard.core.errors import InputError, list_choices
from wheelyard.core.records import Finding
from wheelyard.recipes.requirement_sets.files import Files, FilesOnDisk, OwnFiles, UploadedFiles, uploaded_name
from wheelyard.recipes.requirement_sets.model import RequirementSet
from wheelyard.recipes.requirement_sets.pip_format import read_pip_format
from wheelyard.recipes.requirement_sets.pylock_format import read_pylock
from wheelyard.recipes.requirement_sets.pyproject_format import read_pyproject
from wheelyard.recipes.requirement_sets.toml_files import chosen
from wheelyard.recipes.requirement_sets.tool_tables import FROM_PDM, FROM_POETRY, FROM_UV, NAME_THE_PROJECT

_OTHER_FORMATS = {
    r"uv\.lock": FROM_UV,
    r"poetry\.lock": FROM_POETRY,
    r"pdm\.lock": FROM_PDM,
    r"pipfile(\.lock)?": "Run `pipenv requirements --hash > requirements.txt`, and give that file.",
    r"setup\.(py|cfg)": NAME_THE_PROJECT,
    r".*\.py": "Run `uv export --script FILE -o requirements.txt`, and give that file.",
    r".*\.ya?ml|pixi\.(toml|lock)": "In that environment, run `pip list --format=freeze > requirements.txt`.",
    r".*\.(whl|zip|tar\.gz)": "Give a requirements.txt that has its path on a line.",
}
# Pasted text has no name of its own. Neither of these can be a line of pip's.
_PYLOCK_LINE = re.compile(r"^\ufeff?lock-version *= *['\"]", re.MULTILINE)
_PYPROJECT_LINE = re.compile(r"^\ufeff?\[(?:project|build-system|dependency-groups|tool)[.\]]", re.MULTILINE)


def read_local(
    path: Path, allowed: AllowedAddresses, extras: Sequence[str] = (), groups: Sequence[str] = ()
) -> RequirementSet:
    """The file is trusted: the hosts that it names are allowed, and it may use paths and variables."""
    files = OwnFiles(allowed)
    return replace(_read(files, path.as_posix(), extras, groups), paths=tuple(map(Path, files.texts)))


def read_uploaded(
    files: Mapping[str, str],
    main: str,
    allowed: AllowedAddresses,
    extras: Sequence[str] = (),
    groups: Sequence[str] = (),
) -> RequirementSet:
    """`files` maps each path to its text, and `main` is one of those paths."""
    uploaded = UploadedFiles(files, allowed)
    wanted = _read(uploaded, uploaded_name(main), extras, groups)
    if unused := sorted(set(map(uploaded_name, files)) - uploaded.texts.keys()):
        message = f"{uploaded_name(main)} does not include {list_choices(unused)}, which is not used."
        return replace(wanted, findings=(*wanted.findings, Finding.warning("unused-file", message)))
    return wanted


def files_to_upload(path: Path, extras: Sequence[str] = (), groups: Sequence[str] = ()) -> tuple[dict[str, str], str]:
    """Return `files` and `main` for `read_uploaded`: a local file, and those that it includes."""
    files = FilesOnDisk(AllowedAddresses(frozenset(), local_paths=False))
    _read(files, path.as_posix(), extras, groups)
    paths = {name: Path(os.path.abspath(name)) for name in files.texts}  # noqa: PTH100 (follows no link)
    root = os.path.commonpath([each.parent for each in paths.values()])
    names = {name: each.relative_to(root).as_posix() for name, each in paths.items()}
    return {names[name]: text for name, text in files.texts.items()}, names[path.as_posix()]


def _read(files: Files, name: str, extras: Sequence[str], groups: Sequence[str]) -> RequirementSet:
    base = posixpath.basename(name).lower()
    for pattern, hint in _OTHER_FORMATS.items():
        if re.fullmatch(pattern, base):
            message = f"{name} is not a requirements.txt, a pylock.toml or a pyproject.toml."
            raise InputError("unsupported-file", message, hint)
    text = files.text(name)
    if re.fullmatch(r"pylock(\..+)?\.toml", base) or _PYLOCK_LINE.search(text):
        wanted = read_pylock(files, name, extras, groups)
    elif base.endswith(".toml") or _PYPROJECT_LINE.search(text):
        wanted = read_pyproject(files, name, extras, groups)
    else:
        chosen("extra", extras, (), name)
        chosen("group", groups, (), name)
        wanted = read_pip_format(files, name)
    if not wanted.requirements.wanted:
        raise InputError("no-requirements", f"{name} names no package to install.", "Check that it is the right file.")
    return wanted
