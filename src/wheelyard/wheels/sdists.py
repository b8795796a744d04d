"""Reads a source distribution. The file is untrusted: it comes from a sandbox or the network."""

import re
import stat
import zipfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO

from packaging.metadata import parse_email
from packaging.utils import canonicalize_name, parse_sdist_filename
from packaging.version import Version

from wheelyard.core.archives import damage_as_value_error, open_archive
from wheelyard.core.bombs import check_expansion
from wheelyard.core.errors import BuildFailedError
from wheelyard.core.limits import LARGEST_METADATA

SDIST_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.+!-]{0,200}\.(?:tar\.gz|zip)")


@dataclass(frozen=True)
class SdistMetadata:
    name: str
    version: str
    requires_python: str | None
    # The bytes of PKG-INFO.
    content: bytes


@dataclass(frozen=True)
class SdistFile:
    # Below the sdist's top folder.
    path: str
    is_executable: bool
    open: Callable[[], IO[bytes] | None]


def read_sdist(path: Path, filename: str | None = None) -> SdistMetadata:
    """Check every member, and that the metadata agrees with `filename`."""
    try:
        if filename and not SDIST_NAME.fullmatch(filename):
            raise ValueError("its file name has invalid characters")
        with damage_as_value_error():
            found = [_first_bytes(file) for file in files_of(path) if file.path == "PKG-INFO"]
        if len(found) != 1:
            raise ValueError(f"its top folder has {len(found)} PKG-INFO files")
        if len(found[0]) > LARGEST_METADATA:
            raise ValueError(f"its PKG-INFO is over {LARGEST_METADATA >> 20} MiB")
        fields, _ = parse_email(found[0])
        name, version = canonicalize_name(fields.get("name", ""), validate=True), Version(fields.get("version", ""))
        if filename and parse_sdist_filename(filename) != (name, version):
            raise ValueError(f"its PKG-INFO says {name} {version}")
    except ValueError as error:
        message = f"{repr(filename[:200]) if filename else 'The source'} is not a valid sdist: {str(error)[:300]}."
        raise BuildFailedError("invalid-sdist", message, "Check how the project makes its sdist.") from error
    return SdistMetadata(name, str(version), fields.get("requires_python"), found[0])


def files_of(path: Path) -> Iterator[SdistFile]:
    """Yield the regular files. Raise ValueError at a member that an installer would refuse, or that is a bomb."""
    top, packed, unpacked = None, path.stat().st_size, 0
    for count, member in enumerate(_members(path), 1):
        check_expansion(packed, unpacked := unpacked + member.size, count)
        name = PurePosixPath(member.name)
        if not name.parts:
            continue
        top = top or name.parts[0]
        if name.is_absolute() or ".." in name.parts or name.parts[0] != top:
            raise ValueError(f"the path {member.name!r} is outside its top folder")
        if member.link is not None and _leaves(name, member.link):
            raise ValueError(f"the link {member.name!r} leads out of it")
        if stat.S_ISREG(member.mode):
            yield SdistFile("/".join(name.parts[1:]), bool(member.mode & 0o100), member.open)


@dataclass(frozen=True)
class _Member:
    name: str
    mode: int
    size: int
    open: Callable[[], IO[bytes] | None]
    # A link's target, from the link's own folder.
    link: str | None = None


def _members(path: Path) -> Iterator[_Member]:
    with open_archive(path) as archive:
        if isinstance(archive, zipfile.ZipFile):
            for entry in archive.infolist():
                mode = stat.S_IMODE(entry.external_attr >> 16) | (stat.S_IFDIR if entry.is_dir() else stat.S_IFREG)
                yield _Member(entry.filename, mode, entry.file_size, partial(archive.open, entry))
            return
        for info in archive:
            if info.isdev():
                raise ValueError(f"{info.name!r} is a device or a pipe")
            size = info.size + info.offset_data - info.offset  # extended headers stay in memory
            mode = stat.S_IMODE(info.mode) | (stat.S_IFREG if info.isfile() else 0)
            link = info.linkname if info.issym() else None
            if info.islnk():  # its target is named from the archive's root, and begins with the top folder
                top, _, rest = info.linkname.partition("/")
                link = "../" * (info.name.count("/") - 1) + rest if info.name.startswith(f"{top}/") else "/"
            yield _Member(info.name, mode, size, partial(archive.extractfile, info), link)


def _leaves(name: PurePosixPath, link: str) -> bool:
    depth = len(name.parts) - 2
    for part in PurePosixPath(link).parts:
        if (depth := depth + (-1 if part == ".." else 1)) < 0:
            return True
    return link.startswith("/")


def _first_bytes(file: SdistFile) -> bytes:
    content = file.open()
    return content.read(LARGEST_METADATA + 1) if content else b""


def other_sdist(build: str) -> BuildFailedError:
    return BuildFailedError(
        "sdist-differs",
        f"{build} of the same request has another sdist, and a request's wheels must all come from one.",
        "Give all its builds the same `patches`, `downloads` and `package-dir`, with no override. "
        "If the recipe has changed since that build, queue a new request.",
    )
