"""Tells native code from data that only looks like it."""

import platform
import struct
from typing import IO

# The processor that this sandbox builds for. An emulated one poses as that.
MACHINE = platform.machine()

_HEADER = struct.Struct("<6s10xHH12xQQ")
_ELF64_LITTLE_ENDIAN = b"\x7fELF\x02\x01"
_PROGRAM_OR_LIBRARY = (2, 3)
ELF_MACHINES = {"x86_64": 62, "aarch64": 183}
_PE_HEADER = struct.Struct("<4sH16xH")
_PE_MACHINES = {0x8664: "win_amd64", 0x14C: "win32", 0xAA64: "win_arm64"}
_DLL = 0x2000


def linux_machine(file: IO[bytes], size: int) -> str | None:
    """Return the processor of a complete ELF program or shared library, and None for an object file or a sample."""
    header = file.read(_HEADER.size)
    if len(header) < _HEADER.size:
        return None
    magic, kind, machine, segments_at, sections_at = _HEADER.unpack(header)
    whole = 0 < segments_at < size and sections_at < size
    runs = magic == _ELF64_LITTLE_ENDIAN and kind in _PROGRAM_OR_LIBRARY and whole
    return next((name for name, number in ELF_MACHINES.items() if runs and number == machine), None)


def windows_machine(file: IO[bytes]) -> str | None:
    """Return the platform of a DLL or an x86-64 program, or None. Programs for other processors count as data."""
    start = file.read(4096)
    header_at = int.from_bytes(start[60:64], "little")
    if not start.startswith(b"MZ") or len(start) < header_at + _PE_HEADER.size:
        return None
    magic, number, flags = _PE_HEADER.unpack_from(start, header_at)
    machine = _PE_MACHINES.get(number, "other")
    return machine if magic == b"PE\0\0" and (flags & _DLL or machine == "win_amd64") else None
