"""What a wheel holds, as far as two wheels of one release are compared. The file is untrusted, and is only read."""

import mmap
import re
import shutil
import struct
import tempfile
import zipfile
from itertools import islice
from pathlib import Path, PurePosixPath
from typing import IO

from pydantic import BaseModel

from wheelyard.core.archives import CheckedZip, damage_as_value_error
from wheelyard.core.bombs import check_expansion
from wheelyard.workers.inside.any_python.import_check import has_abi_suffix, installed_path, module_name
from wheelyard.workers.inside.licences import AUDITWHEEL_HASH

_BINARY = re.compile(r"\.(?:so(?:\.[0-9.]+)?|pyd|dll)$")
_MAX_ELF_ENTRIES = 1000
# Of a DLL's header, the number of sections and the optional header's size; of a section, its name, size and flags.
_PE_HEADER = struct.Struct("<6xH12xH2x")
_PE_SECTION = struct.Struct("<8s8xI16xI")
_DISCARDABLE = 0x02000000


class WheelContents(BaseModel, frozen=True):
    """Sizes other than `size` are of the unpacked files."""

    filename: str
    size: int
    # Each compiled module, with the bundled libraries that it needs directly.
    modules: dict[str, tuple[str, ...]]
    # The sizes of the bundled libraries and of the wheel's own binaries, both without their debug information.
    bundled: dict[str, int]
    own_code: int
    debug_information: int
    other_files: int


def compiled_names(wheel: Path) -> set[str]:
    """Return the name of each file that may be a compiled module. This is quick, as nothing is unpacked."""
    with zipfile.ZipFile(wheel) as archive:
        paths = map(installed_path, archive.namelist())
        return {module_name(path) for path in paths if path.endswith((".so", ".pyd"))} - {""}


def read_contents(wheel: Path, filename: str, scratch: Path) -> WheelContents:
    """Unpack one binary at a time into the folder `scratch`. Raise ValueError for a file that is no sound zip."""
    try:
        with damage_as_value_error(), CheckedZip(wheel) as archive:
            members = archive.infolist()
            check_expansion(wheel.stat().st_size, sum(member.file_size for member in members), len(members))
            binaries = [_Binary(archive, member, scratch) for member in members if _BINARY.search(member.filename)]
    except ValueError as error:
        raise ValueError(f"it is not a valid zip file ({error})") from error
    bundled = {binary.name: binary for binary in binaries if binary.is_bundled}
    return WheelContents(
        filename=filename,
        size=wheel.stat().st_size,
        modules={
            binary.module: tuple(_without_hash(name) for name in binary.needed if name in bundled)
            for binary in binaries
            if binary.module
        },
        bundled={_without_hash(name): binary.size - binary.debug_size for name, binary in bundled.items()},
        own_code=sum(binary.size - binary.debug_size for binary in binaries if not binary.is_bundled),
        debug_information=sum(binary.debug_size for binary in binaries),
        other_files=sum(member.file_size for member in members) - sum(binary.size for binary in binaries),
    )


class _Binary:
    def __init__(self, archive: zipfile.ZipFile, member: zipfile.ZipInfo, scratch: Path) -> None:
        path = PurePosixPath(installed_path(member.filename))
        self.name, self.size = path.name, member.file_size
        self.is_bundled = path.parent.name.endswith(".libs") or _without_hash(path.name) != path.name
        module = module_name(str(path)) if path.suffix in (".so", ".pyd") and not self.is_bundled else ""
        with tempfile.TemporaryFile(dir=scratch) as file, archive.open(member) as packed:
            shutil.copyfileobj(packed, file)
            file.flush()
            self.module = module if module and (has_abi_suffix(path.name) or _has_entry_point(file, module)) else ""
            self.needed, debug_size = _read_elf(file)
            self.debug_size = min(debug_size or _debug_size_of_dll(file), self.size)


def _has_entry_point(file: IO[bytes], module: str) -> bool:
    """A plain `.so` is as often a library as a module."""
    if file.tell() == 0:
        return False
    symbols = (f"{prefix}{module.rpartition('.')[2]}\0".encode() for prefix in ("PyInit_", "PyModExport_", "\0init"))
    with mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as content:
        return any(content.find(symbol) >= 0 for symbol in symbols)


def _read_elf(file: IO[bytes]) -> tuple[list[str], int]:
    """Return the libraries that the file needs, and the bytes of its debug sections. Other formats give neither."""
    from elftools.elf.dynamic import DynamicSection  # slow to load
    from elftools.elf.elffile import ELFFile

    try:
        sections = list(islice(ELFFile(file).iter_sections(), _MAX_ELF_ENTRIES))
        dynamic = next((section for section in sections if isinstance(section, DynamicSection)), None)
        tags = islice(dynamic.iter_tags(), _MAX_ELF_ENTRIES) if dynamic else ()
        needed = [tag.needed for tag in tags if hasattr(tag, "needed")]
        return needed, sum(section["sh_size"] for section in sections if section.name.startswith((".debug", ".zdebug")))
    except Exception:  # pyelftools raises errors of many kinds for a damaged file
        return [], 0


def _debug_size_of_dll(file: IO[bytes]) -> int:
    """MinGW's debug sections are those that are discardable and whose name, being long, is `/` and a number."""
    file.seek(0)
    start = file.read(4096)
    header_at = int.from_bytes(start[60:64], "little")
    if not start.startswith(b"MZ") or len(start) < header_at + _PE_HEADER.size:
        return 0
    count, optional_size = _PE_HEADER.unpack_from(start, header_at)
    table = start[header_at + _PE_HEADER.size + optional_size :]
    sections = _PE_SECTION.iter_unpack(table[: min(count, len(table) // _PE_SECTION.size) * _PE_SECTION.size])
    return sum(size for name, size, flags in sections if name.startswith(b"/") and flags & _DISCARDABLE)


def _without_hash(name: str) -> str:
    """A library that was taken from another repaired wheel has two hashes."""
    return AUDITWHEEL_HASH.sub("", AUDITWHEEL_HASH.sub("", name))
