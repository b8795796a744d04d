"""Gives an sdist's version a local part. A wheel has a build tag to tell commits apart, and an sdist has none.

pip refuses an sdist whose name has another version than the one that it builds, so the backend must be told too.
"""

import re
import tomllib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

NAMING_THE_VERSION = re.compile(r"pyproject\.toml|setup\.cfg|(?:(?:[^/]+/)?[^/]+\.egg-info/)?PKG-INFO")

# These take a version in [project] in place of the one in their own files. Others refuse to have both.
_PREFER_PYPROJECT = ("mesonpy", "maturin", "flit_core")
_VERSION_LINE = re.compile(r"""(?m)^([ \t]*version[ \t]*=[ \t]*)(["'])[^"'\n]*\2""")
_DYNAMIC_VERSION = re.compile(r"""(["'])version\1\s*,?""")
_PROJECT_HEADER = re.compile(r"(?m)^[ \t]*\[project\][^\n]*\n")
# setuptools writes this line into each sdist, and adds its value to the version.
_TAG_BUILD = re.compile(r"(?m)^(\[egg_info\]\n(?:[^\[\n].*\n)*?tag_build = .*)$")
_METADATA_VERSION = re.compile(r"(?mi)^Version:[^\r\n]*")


def with_local_version(files: Mapping[str, str], version: str, local: str, backend: str) -> dict[str, str] | None:
    """Return the new text of each file that changes, or None if the backend's version cannot be set."""
    labelled, pyproject = f"{version}+{local}", files.get("pyproject.toml", "")
    setup_cfg, is_of_setuptools = _TAG_BUILD.subn(rf"\g<1>+{local}", files.get("setup.cfg", ""), count=1)
    if is_of_setuptools:
        changed = {"setup.cfg": setup_cfg}
    elif edited := next(_with_version(pyproject, labelled, backend), None):
        changed = {"pyproject.toml": edited}
    else:
        return None
    metadata = {path: text for path, text in files.items() if path.endswith("PKG-INFO")}
    return changed | {path: _METADATA_VERSION.sub(f"Version: {labelled}", text, 1) for path, text in metadata.items()}


def _with_version(pyproject: str, version: str, backend: str) -> Iterator[str]:
    """Yield each edit of the text that, once parsed, changes the version and nothing else."""
    if (wanted := _parsed(pyproject)) is None:
        return
    tables = (wanted.get("project", {}), wanted.get("tool", {}).get("poetry", {}))
    if table := next((each for each in tables if "version" in each), None):
        edits = [_spliced(found, f'{found[1]}"{version}"') for found in _VERSION_LINE.finditer(pyproject)]
    elif backend.startswith(_PREFER_PYPROJECT) and (table := tables[0]):
        added = _PROJECT_HEADER.sub(lambda header: f'{header[0]}version = "{version}"\n', pyproject, count=1)
        edits = [added, *(_spliced(found, "") for found in _DYNAMIC_VERSION.finditer(added))]
        if "version" in table.get("dynamic", ()):
            table["dynamic"].remove("version")
    else:
        return
    table["version"] = version
    yield from (edit for edit in edits if _parsed(edit) == wanted)


def _spliced(found: re.Match[str], replacement: str) -> str:
    return found.string[: found.start()] + replacement + found.string[found.end() :]


def _parsed(text: str) -> dict[str, Any] | None:
    with suppress(tomllib.TOMLDecodeError):
        return tomllib.loads(text)
    return None
