"""Names the files that keep auditwheel from repairing a wheel, since its own errors name none.

`platforms/linux/refusals.py` reads these lines.
"""

import re
from collections.abc import Iterator
from pathlib import Path

from elftools.elf.elffile import ELFFile
from elftools.elf.gnuversions import GNUVerNeedSection

_GLIBC = re.compile(r"(?:GLIBC_|manylinux_)([0-9]+)[._]([0-9]+)")


def missing_library(member: str, library: str, requirement: str | None) -> str:
    owner = f"belongs to the build requirement {requirement}" if requirement else "was not found"
    return f'Obstacle: "{member}" needs "{library}", which {owner}'


def newer_glibc(member: str, binary: Path, policy: str) -> Iterator[str]:
    with binary.open("rb") as file:
        elf = ELFFile(file)
        tables = (table for table in elf.iter_sections() if isinstance(table, GNUVerNeedSection))
        needed = (version.name for table in tables for _, versions in table.iter_versions() for version in versions)
        newest = max(map(_glibc_in, needed), default=())
    if (allowed := _glibc_in(policy)) and newest > allowed:
        yield f'Obstacle: "{member}" needs glibc {".".join(map(str, newest))}'


def damaged(member: str) -> str:
    return f'Obstacle: "{member}" is damaged'


def not_editable(member: str) -> str:
    return f'Obstacle: "{member}" cannot be edited by patchelf'


def _glibc_in(text: str) -> tuple[int, ...]:
    return tuple(map(int, found.groups())) if (found := _GLIBC.match(text)) else ()
