"""Keeps damage out of rattler's cache of channel indexes, which rattler checks by size and mtime at most."""

import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock
from pydantic import TypeAdapter

from wheelyard.core.damage import fingerprint, report_damage, statuses_below
from wheelyard.core.files import sha256_of
from wheelyard.core.kept_folders import RECORD_SUFFIX
from wheelyard.core.seals import read_sealed, write_sealed

# Each file's fingerprint and SHA-256, as the last solve left it.
_Files = dict[str, tuple[str, str]]
_FILES = TypeAdapter(_Files)


@contextmanager
def checked_repodata(folder: Path) -> Iterator[None]:
    """Remove the files that have changed since the last such block, so that they are downloaded again."""
    folder.mkdir(parents=True, exist_ok=True)
    record = folder.with_suffix(RECORD_SUFFIX)
    with FileLock(folder.with_suffix(".lock")):
        known = read_sealed(record, _FILES) or {}
        found = _measure(folder, known)
        for name in (name for name in known.keys() & found.keys() if known[name][1] != found[name][1]):
            (folder / name).unlink()
            report_damage(f"The cached channel index {folder / name} was damaged, and has been removed.")
        record.unlink(missing_ok=True)  # if this process is killed, what it downloaded is not damage
        try:
            yield
        finally:
            write_sealed(record, _FILES, _measure(folder, found))


def _measure(folder: Path, known: _Files) -> _Files:
    files = {}
    with suppress(FileNotFoundError):  # retention may be removing files
        for name, status in statuses_below(folder):
            if stat.S_ISREG(status.st_mode) and not name.endswith(".lock"):
                now, (earlier, sha256) = fingerprint(status), known.get(name, ("", ""))
                files[name] = (now, sha256 if now == earlier else sha256_of(folder / name))
    return files
