"""Reads sdists and snapshots, whose members are not trusted, and writes snapshots."""

import calendar
import io
import os
import posixpath
import shutil
import stat
import tarfile
import zipfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO, BinaryIO

from wheelyard.core.archives import damage_as_value_error, open_archive
from wheelyard.core.bombs import check_expansion
from wheelyard.core.errors import InputError
from wheelyard.core.files import is_inside
from wheelyard.core.limits import DEEPEST_PATH
from wheelyard.core.progress import Progress

_CLASHES = (FileExistsError, NotADirectoryError, IsADirectoryError)


@dataclass(frozen=True)
class _Member:
    path: PurePosixPath
    mode: int
    mtime: int
    open: Callable[[], IO[bytes] | None]
    link: str
    size: int
    is_hard_link: bool = False


def newest_time(archive: Path, name: str) -> int:
    with _members(archive, name) as members:
        return max((member.mtime for member in members), default=0)


def unpack(archive: Path, name: str, folder: Path, progress: Progress, *, strip_top: bool) -> None:
    """Unpack `archive` into `folder`. With `strip_top`, drop a single top folder such as an sdist has."""
    folder.mkdir(parents=True, exist_ok=True)
    with _members(archive, name) as members:
        tops = {member.path.parts[0] for member in members}
        nested = all(len(member.path.parts) > 1 or stat.S_ISDIR(member.mode) for member in members)
        skip = 1 if strip_top and nested and len(tops) == 1 else 0
        files: dict[PurePosixPath, Path] = {}
        # Links come last, so that nothing is ever written through one.
        for member in sorted(members, key=lambda member: stat.S_ISLNK(member.mode)):
            progress.check()
            target = folder.joinpath(*member.path.parts[skip:])
            if stat.S_ISLNK(member.mode) and not is_inside(folder, target.parent):
                raise ValueError(f"{member.path} is below a symlink that points outside the archive")
            # To read a hard link's target from a compressed tar, all before it would be decompressed again.
            original = files.get(PurePosixPath(member.link), target) if member.is_hard_link else target
            _extract(member if original == target else replace(member, open=partial(io.FileIO, original)), target)
            if stat.S_ISREG(member.mode) and target.is_file():
                files[member.path] = target


def _extract(member: _Member, target: Path) -> None:
    if stat.S_ISDIR(member.mode):
        target.mkdir(parents=True, exist_ok=True)
        return
    target.parent.mkdir(parents=True, exist_ok=True)
    if stat.S_ISLNK(member.mode):
        if not member.link:
            raise ValueError(f"the symlink {member.path} has no target")
        target.symlink_to(member.link)
    elif (content := member.open()) is not None:
        with content, target.open("wb") as file:
            shutil.copyfileobj(content, file)
        target.chmod(0o755 if member.mode & 0o100 else 0o644)


@contextmanager
def _members(archive: Path, name: str) -> Iterator[list[_Member]]:
    try:
        with damage_as_value_error(), open_archive(archive) as opened:
            members, packed, unpacked = [], archive.stat().st_size, 0
            for member in _zip_members(opened) if isinstance(opened, zipfile.ZipFile) else _tar_members(opened):
                members.append(member)
                check_expansion(packed, unpacked := unpacked + member.size, len(members))
                if member.path.is_absolute() or ".." in member.path.parts:
                    raise ValueError(f"the path {member.path} is outside the archive")
                if len(member.path.parts) > DEEPEST_PATH:
                    raise ValueError(f"its folders are nested more than {DEEPEST_PATH} levels deep")
            yield [member for member in members if member.path.parts]
    except (ValueError, *_CLASHES) as error:
        raise InputError(
            "bad-archive",
            f"{name} cannot be unpacked: {str(error)[:300]}.",
            "Download it again, or make it with `python -m build`.",
        ) from error


def _tar_members(archive: tarfile.TarFile) -> Iterator[_Member]:
    sizes: dict[str, int] = {}
    largest = 0
    for info in archive:
        kind = stat.S_IFDIR if info.isdir() else stat.S_IFLNK if info.issym() else stat.S_IFREG
        # A hard link is extracted as a copy, even of a symlink's target, so count the target's size.
        size = sizes.get(posixpath.normpath(info.linkname), largest) if info.islnk() else info.size
        if not info.issym():
            sizes[posixpath.normpath(info.name)], largest = size, max(size, largest)
        mode = kind | stat.S_IMODE(info.mode)
        size += max(info.offset_data - info.offset - tarfile.BLOCKSIZE, 0)  # extended headers stay in memory
        content = partial(archive.extractfile, info)
        yield _Member(PurePosixPath(info.name), mode, int(info.mtime), content, info.linkname, size, info.islnk())


def _zip_members(archive: zipfile.ZipFile) -> Iterator[_Member]:
    for info in archive.infolist():
        mode = info.external_attr >> 16
        link = os.fsdecode(archive.open(info).read(4096)) if stat.S_ISLNK(mode) else ""
        mode = stat.S_IFDIR if info.is_dir() else mode
        yield _Member(
            PurePosixPath(info.filename),
            mode,
            calendar.timegm(info.date_time),
            partial(archive.open, info),
            link,
            info.file_size,
        )


def write_snapshot(
    root: Path, files: Iterable[str], substitutes: Mapping[str, bytes], output: BinaryIO, progress: Progress
) -> None:
    """Write a tar that depends only on the files' names, contents and executable bits.

    `substitutes` gives the content to write for some files, in place of their own.
    """
    with tarfile.open(fileobj=output, mode="w", format=tarfile.GNU_FORMAT, encoding="utf-8") as archive:
        for name in sorted(files):
            progress.check()
            path, info = root / name, tarfile.TarInfo(name)
            status = path.lstat()
            if stat.S_ISLNK(status.st_mode):
                info.type, info.linkname = tarfile.SYMTYPE, str(path.readlink())
                archive.addfile(info)
            else:
                substitute = substitutes.get(name)
                info.mode = 0o755 if status.st_mode & 0o100 else 0o644
                info.size = len(substitute) if substitute else status.st_size
                with io.BytesIO(substitute) if substitute else path.open("rb") as content:
                    archive.addfile(info, content)
