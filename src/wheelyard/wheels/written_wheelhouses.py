"""The names of a wheelhouse's files, and how to tell them in a folder from a user's own."""

from contextlib import suppress
from pathlib import Path

from wheelyard.core.files import sha256_of
from wheelyard.core.wheelhouses import Wheelhouse
from wheelyard.wheels.wheelhouse_report import TITLE

PYLOCK, REQUIREMENTS, REPORT, RECORD = "pylock.toml", "requirements.txt", "report.txt", "report.json"
LOCK_SUFFIX = ".lock.json"
HEADER = "# Written by Wheelyard"
_STARTS = {PYLOCK: HEADER, REQUIREMENTS: HEADER, REPORT: TITLE}
OWN_NAMES = (*_STARTS, RECORD)


def written_files(folder: Path) -> set[Path]:
    """Return its lock files and its report, and the unchanged wheels that the report lists, with their locks."""
    found = {folder / name for name, start in _STARTS.items() if _starts_with(folder / name, start)}
    try:
        earlier = Wheelhouse.model_validate_json((folder / RECORD).read_bytes())
    except (OSError, ValueError):
        return found
    listed = {each.wheel.filename: (each.wheel.sha256, each.source) for each in earlier.installed if each.wheel}
    for path in (each for each in folder.iterdir() if each.name in listed and each.is_file()):
        sha256, source = listed[path.name]
        if source != path.absolute().as_uri() and sha256_of(path) == sha256:
            found |= {path, *filter(Path.is_file, [path.with_name(path.name + LOCK_SUFFIX)])}
    return found | {folder / RECORD}


def _starts_with(path: Path, start: str) -> bool:
    with suppress(OSError), path.open("rb") as file:
        return file.read(len(start)) == start.encode()
    return False
