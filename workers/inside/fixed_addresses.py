"""Lets patchelf edit a program that is not position-independent.

It makes room in such a program by moving its start. That often fails the second time, and `strip` then breaks the
result. To any other file it appends, which works for these programs too.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

# The offset of the header's `e_type`, with ET_EXEC and ET_DYN.
_TYPE_AT, _FIXED, _MOVABLE = 16, b"\2\0", b"\3\0"


@contextmanager
def disguised_as_movable(binaries: Iterable[Path]) -> Iterator[None]:
    programs = list(filter(_has_fixed_addresses, binaries))
    _set_type(programs, _MOVABLE)
    yield
    _set_type(programs, _FIXED)


def _has_fixed_addresses(binary: Path) -> bool:
    with binary.open("rb") as file:
        file.seek(_TYPE_AT)
        return file.read(len(_FIXED)) == _FIXED


def _set_type(programs: Iterable[Path], kind: bytes) -> None:
    for program in programs:
        with program.open("r+b") as file:
            file.seek(_TYPE_AT)
            file.write(kind)
