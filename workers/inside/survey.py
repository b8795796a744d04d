"""Collects the facts about an unpacked wheel that the inspect step checks."""

import hashlib
import mmap
import re
import shutil
import subprocess
from pathlib import Path
from typing import Any

from elftools.elf.dynamic import DynamicSegment
from elftools.elf.elffile import ELFFile
from elftools.elf.sections import SymbolTableSection

from wheelyard.workers.inside import wheelzip
from wheelyard.workers.inside.native import MACHINE, linux_machine

_EXECUTABLE = 1
_LFS_POINTER = b"version https://git-lfs.github.com/spec/"
_LARGEST_LFS_POINTER = 1024
# crtfastmath.o, which sets the whole process to flush tiny numbers to zero.
_SET_FAST_MATH = {
    "x86_64": bytes.fromhex("0fae5c24fc 814c24fc40800000 0fae5424fc"),  # stmxcsr, or $0x8040, ldmxcsr
    "aarch64": bytes.fromhex("0020a052 00441bd5"),  # mov w0, #0x1000000, msr fpcr
}
_DEVICE_CODE_FILES = (".cubin", ".fatbin", ".ptx")


def binaries_in(folder: Path, machine: str = MACHINE) -> list[Path]:
    def is_elf(path: Path) -> bool:
        with path.open("rb") as file:
            return linux_machine(file, path.stat().st_size) == machine

    return [path for path in wheelzip.files_in(folder) if is_elf(path)]


def python_symbols(binary: Path) -> list[str]:
    """Return the Python C API symbols that `binary` imports."""
    with binary.open("rb") as file:
        table = next(ELFFile(file).iter_sections("SHT_DYNSYM"), None)
        if not isinstance(table, SymbolTableSection) or b"Py" not in table.stringtable.data():
            return []
        # Only undefined ones are parsed, since a framework's library exports many thousands.
        entries, size = table.data(), table["sh_entsize"]
        undefined = (
            start // size for start in range(0, len(entries), size) if entries[start + 6 : start + 8] == b"\0\0"
        )
        symbols = [symbol for symbol in map(table.get_symbol, undefined) if symbol["st_info"]["bind"] != "STB_WEAK"]
        return sorted(symbol.name for symbol in symbols if re.match(r"_?Py[A-Z_]", symbol.name))


def dynamic_entries(binary: Path, kind: str) -> list[str]:
    """Return the dynamic section's entries of one kind: `needed`, `soname`, `rpath` or `runpath`."""
    with binary.open("rb") as file:
        dynamic = next(ELFFile(file).iter_segments("PT_DYNAMIC"), None)
        tags = dynamic.iter_tags() if isinstance(dynamic, DynamicSegment) else ()
        return [getattr(tag, kind) for tag in tags if hasattr(tag, kind)]


def run_paths(binary: Path) -> list[str]:
    texts = dynamic_entries(binary, "runpath") or dynamic_entries(binary, "rpath")
    return [path for text in texts for path in text.split(":") if path]


def is_readable(binary: Path) -> bool:
    try:
        with binary.open("rb") as file:
            list(ELFFile(file).iter_sections())
        python_symbols(binary)
        dynamic_entries(binary, "needed")
    except Exception:  # pyelftools passes on whatever a wrong offset or size raises
        return False
    return True


def is_program(binary: Path) -> bool:
    with binary.open("rb") as file:
        return any(ELFFile(file).iter_segments("PT_INTERP"))


def has_only_debug_information(binary: Path) -> bool:
    with binary.open("rb") as file:
        code = ELFFile(file).get_section_by_name(".text")
        return code is not None and code["sh_type"] == "SHT_NOBITS"


def describe_binary(folder: Path, binary: Path, cuobjdump: str | None) -> dict[str, Any]:
    with binary.open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as content:
        elf = ELFFile(file)
        segments = {segment["p_type"]: segment for segment in elf.iter_segments()}
        stack = segments.get("PT_GNU_STACK")
        library = elf["e_type"] == "ET_DYN" and "PT_INTERP" not in segments
        device_code = any(section.name in (".nv_fatbin", "__nv_relfatbin") for section in elf.iter_sections())
        return {
            "path": str(binary.relative_to(folder)),
            "size": len(content),
            "sha256": hashlib.sha256(content).hexdigest(),
            "needed": dynamic_entries(binary, "needed"),
            "soname": next(iter(dynamic_entries(binary, "soname")), None),
            "run_paths": run_paths(binary),
            # On x86-64, a missing PT_GNU_STACK also means an executable stack.
            "executable_stack": library and (bool(stack["p_flags"] & _EXECUTABLE) if stack else MACHINE == "x86_64"),
            "fast_math": library and content.find(_SET_FAST_MATH[MACHINE]) >= 0,
            "python_symbols": python_symbols(binary),
            "device_code": device_code,
            "architectures": _architectures(binary, cuobjdump) if device_code and cuobjdump else [],
        }


def _architectures(binary: Path, cuobjdump: str) -> list[str]:
    """Return the binary's GPU architectures in recipe notation, except that `90+PTX` here means only the PTX."""
    listing = subprocess.run([cuobjdump, "--list-elf", "--list-ptx", binary], capture_output=True, text=True).stdout
    found = re.findall(r"^(ELF|PTX) file .*\.sm_([0-9]+[af]?)\.\w+$", listing, re.MULTILINE)
    return sorted({name + ("+PTX" if kind == "PTX" else "") for kind, name in found})


def describe_foreign(folder: Path, binary: Path) -> dict[str, Any]:
    return {"path": str(binary.relative_to(folder)), "is_module": is_readable(binary) and bool(python_symbols(binary))}


def describe_binaries(folder: Path, binaries: list[Path]) -> list[dict[str, Any]]:
    cuobjdump = shutil.which("cuobjdump") or shutil.which("/usr/local/cuda/bin/cuobjdump")
    return [describe_binary(folder, binary, cuobjdump) for binary in binaries]


def describe_files(folder: Path) -> dict[str, Any]:
    files = wheelzip.files_in(folder)
    small = [path for path in files if path.stat().st_size <= _LARGEST_LFS_POINTER]
    return {
        "lfs_pointers": [str(path.relative_to(folder)) for path in small if path.read_bytes().startswith(_LFS_POINTER)],
        "has_kernel_files": any(path.suffix in _DEVICE_CODE_FILES for path in files),
    }
