"""Tells native code from data that only looks like it."""

import struct
from typing import IO

_HEADER = struct.Struct("<6s10xHH12xQQ")
_ELF64_LITTLE_ENDIAN = b"\x7fELF\x02\x01"
_PROGRAM_OR_LIBRARY = (2, 3)
_X86_64 = 62


def is_native(file: IO[bytes], size: int) -> bool:
    """A whole x86-64 program or shared library: not an object file, a sample, or another processor's."""
    header = file.read(_HEADER.size)
    if len(header) < _HEADER.size:
        return False
    magic, kind, machine, segments_at, sections_at = _HEADER.unpack(header)
    whole = 0 < segments_at < size and sections_at < size
    return bool(magic == _ELF64_LITTLE_ENDIAN and kind in _PROGRAM_OR_LIBRARY and machine == _X86_64 and whole)
