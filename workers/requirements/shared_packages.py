"""Splits an environment's wheels, so that large packages are unpacked once and mounted into each environment.

A mount keeps every path as pip would have made it. Symbolic links would not: torch finds NVIDIA's libraries by
`$ORIGIN/../..`. Hard links would change the ctime by which damage to the cache is noticed.
"""

import re
import shutil
import zipfile
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path

from packaging.utils import canonicalize_name

from wheelyard.core.archives import CheckedZip

# Smaller packages are unpacked too quickly to be worth a mount.
_LEAST_SHARED_BYTES = 2 << 20
# Above the size of Cython, NumPy and CMake, and below that of NVIDIA's libraries.
_MOST_COPIED_BYTES = 64 << 20
_PACKAGE = re.compile(r"(?:[^/]+\.data/(?:pure|plat)lib/)?(\w+)/")


@dataclass(frozen=True)
class SharedGroup:
    """Folders of site-packages, and every wheel that has files in one of them, as NVIDIA's all have in `nvidia`."""

    packages: frozenset[str]
    filenames: frozenset[str]
    # Of those wheels together.
    size: int

    def is_replaceable(self, frameworks: Collection[str]) -> bool:
        """A framework must stay at the version that the wheel is labelled with."""
        names = (canonicalize_name(filename.partition("-")[0]) for filename in self.filenames)
        return self.size <= _MOST_COPIED_BYTES and not any(name in frameworks for name in names)

    @property
    def is_for_every_python(self) -> bool:
        """Such wheels hold libraries and headers. Pure Python is left out, as it needs each Python's bytecode."""
        return all("-py3-none-" in name and not name.endswith("-any.whl") for name in self.filenames)


def shared_groups(wheels: Mapping[str, Path]) -> list[SharedGroup]:
    groups: list[SharedGroup] = []
    for filename, path in sorted(wheels.items()):
        with CheckedZip(path) as archive:
            packages = frozenset(filter(None, map(_package_of, archive.namelist())))
        joined = [group for group in groups if group.packages & packages]
        groups = [group for group in groups if group not in joined]
        filenames = frozenset({filename}).union(*(group.filenames for group in joined))
        size = path.stat().st_size + sum(group.size for group in joined)
        groups.append(SharedGroup(packages.union(*(group.packages for group in joined)), filenames, size))
    return [group for group in groups if group.packages and group.size >= _LEAST_SHARED_BYTES]


def copy_without(packages: Collection[str], wheel: Path, copy: Path) -> Path:
    """The copy keeps the whole RECORD, so that once it is installed it lists the mounted files too."""
    with CheckedZip(wheel) as source, zipfile.ZipFile(copy, "w") as target:
        for member in source.infolist():
            if _package_of(member.filename) not in packages:
                stored = zipfile.ZipInfo(member.filename)
                stored.external_attr, stored.file_size = member.external_attr, member.file_size
                with source.open(member) as content, target.open(stored, "w") as written:
                    shutil.copyfileobj(content, written)
    copy.chmod(0o644)
    return copy


def _package_of(member: str) -> str | None:
    found = _PACKAGE.match(member)
    return found[1] if found and found[1] != "__pycache__" else None
