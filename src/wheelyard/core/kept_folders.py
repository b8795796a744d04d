"""Cached folders that are made once and then only read: layers, environments, crates and built requirements.

A record beside each has a digest of its content, and a fingerprint of its files' sizes and times. A task compares the
fingerprint before it first uses the folder, and hashes the content only if that differs.
"""

import hashlib
import math
import os
import stat
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from pydantic import BaseModel, TypeAdapter

from wheelyard.core.damage import (
    is_relied_on,
    rely_on,
    report_damage,
    require_no_damage,
    statuses_below,
    stop_relying_on,
    tree_fingerprint,
    wait_until_settled,
)
from wheelyard.core.files import normalise_tree, remove_tree, scratch_folder, sha256_of
from wheelyard.core.progress import Progress
from wheelyard.core.seals import unseal, write_sealed
from wheelyard.core.usage import use

RECORD_SUFFIX = ".checked"


class _Record(BaseModel):
    content: str
    fingerprint: str


_RECORD = TypeAdapter(_Record)


def kept_folder(
    folder: Path,
    subject: str,
    make: Callable[[Path], None],
    file_time: int,
    progress: Progress,
    *,
    glance: bool = False,
) -> Path:
    """Return `folder`, intact. If it is missing or damaged, `make` first creates it at a path in a scratch folder.

    `glance` is for a caller that only looks which files exist. The check then waits for `require_no_damage`.
    """
    lock = folder.with_name(f"{folder.name}.lock")

    def keep_if_intact() -> bool:
        if not use(folder):
            return False
        if _looks_unchanged(folder):
            return True
        with progress.exclusive(lock, subject):
            if not folder.exists() or _is_intact(folder, file_time):
                return folder.exists()
            # Retention removes it as a leftover. Running builds notice that it was replaced, and start again.
            remove_tree(aside := folder.with_name(f".staged-damaged-{folder.name}"))
            folder.rename(aside)
        report_damage(f"The cached copy of {subject} was damaged, and has been moved to {aside}.")
        return False

    if is_relied_on(folder):
        if use(folder):
            return folder
        require_no_damage()
    if glance and use(folder):
        rely_on(_record_of(folder), keep_if_intact)
        return folder
    stop_relying_on(_record_of(folder))
    if not keep_if_intact():
        with progress.exclusive(lock, subject):
            if not folder.exists():
                _make(folder, make, file_time)
    _rely_on(folder, file_time)
    return folder


def has_intact_folder(folder: Path, file_time: int) -> bool:
    """Return whether `kept_folder` has made this folder, and it is unchanged."""
    if found := use(folder) and (is_relied_on(folder) or _looks_unchanged(folder)):
        _rely_on(folder, file_time)
    return found


def _rely_on(folder: Path, file_time: int) -> None:
    inode = folder.stat().st_ino
    rely_on(folder, lambda: _is_intact(folder, file_time) and folder.stat().st_ino == inode)


def _make(folder: Path, make: Callable[[Path], None], file_time: int) -> None:
    with scratch_folder(folder.parent) as scratch:
        make(staged := scratch / "made")
        normalise_tree(staged, file_time)
        require_no_damage()
        write_sealed(_record_of(folder), _RECORD, _measure(staged))
        staged.rename(folder)


def _looks_unchanged(folder: Path) -> bool:
    with suppress(OSError):
        record = unseal(_RECORD, _record_of(folder).read_bytes())
        return record is not None and record.fingerprint == tree_fingerprint(folder)
    return False


def _is_intact(folder: Path, file_time: int) -> bool:
    if _looks_unchanged(folder):
        return True
    try:
        found = _measure(folder)
        if _record_of(folder).exists():
            record = unseal(_RECORD, _record_of(folder).read_bytes())
            intact = record is not None and found.content == record.content
        else:
            intact = _is_of_an_earlier_release(folder, file_time)
    except OSError:
        return False
    if intact:
        with suppress(OSError):
            write_sealed(_record_of(folder), _RECORD, found)
    return intact


def _is_of_an_earlier_release(folder: Path, file_time: int) -> bool:
    """Such a folder has no record. Its files have one mtime, and have not changed since records began."""
    first_record = min((path.stat().st_ctime for path in folder.parent.glob(f"*{RECORD_SUFFIX}")), default=math.inf)
    return folder.stat().st_mtime == file_time and all(
        status.st_mtime == file_time and status.st_ctime < first_record for _, status in statuses_below(folder)
    )


def _measure(folder: Path) -> _Record:
    statuses, digest = dict(statuses_below(folder)), hashlib.sha256()
    wait_until_settled(max((status.st_ctime_ns for status in statuses.values()), default=0))
    fingerprint = tree_fingerprint(folder)
    for name, status in sorted(statuses.items()):
        path, mode = folder / name, status.st_mode
        content = sha256_of(path) if stat.S_ISREG(mode) else path.readlink() if stat.S_ISLNK(mode) else ""
        digest.update(os.fsencode(f"{name}\0{stat.S_IFMT(mode) | mode & stat.S_IXUSR}\0{content}\0"))
    return _Record(content=digest.hexdigest(), fingerprint=fingerprint)


def _record_of(folder: Path) -> Path:
    return folder.with_name(folder.name + RECORD_SUFFIX)
