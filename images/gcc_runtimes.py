"""Makes conda-forge's libstdc++ and libgcc fit for manylinux, which allows only much older ones.

Each function that an assembly names returns the layer's packages, with any files that it made from theirs.
"""

import json
import re
import struct
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath

from wheelyard.core.errors import InputError
from wheelyard.core.files import remove_tree, walk
from wheelyard.images.conda import UnpackedPackage
from wheelyard.images.editing import rewrite
from wheelyard.images.layers import Layer, LayerRole
from wheelyard.images.objects import SharedLibrary, read_archive, write_archive
from wheelyard.images.runtime_split import RuntimeSplit

ArrangeRuntimes = Callable[[Layer, Path, list[UnpackedPackage]], list[UnpackedPackage]]

# The newest symbol version of each family that auditwheel's policy for a glibc allows.
_ALLOWED = {
    "2.17": {"GLIBCXX": (3, 4, 19), "CXXABI": (1, 3, 7), "CXXABI_TM": (1,), "GCC": (4, 8, 0), "GLIBC": (2, 17)},
    "2.28": {
        "GLIBCXX": (3, 4, 24),
        "CXXABI": (1, 3, 11),
        "CXXABI_TM": (1,),
        "CXXABI_FLOAT128": (),
        "GCC": (7, 0, 0),
        "GLIBC": (2, 28),
    },
}
_VERSION = re.compile(r"(.+?)(?:_([0-9.]+))?")
_RUNTIME_FOLDERS = ("lib", "lib/gcc/{triplet}/*", "{triplet}/lib")
_RUNTIME_FILE = re.compile(r"lib(stdc\+\+\w*|supc\+\+|gcc(_eh|_s)?|gomp|atomic|gfortran|quadmath|itm)\.(a|so[.0-9]*)")
_NONSHARED = "libstdc++_nonshared.a"


def link_statically(layer: Layer, folder: Path, packages: list[UnpackedPackage]) -> list[UnpackedPackage]:
    """Give each binary a whole libstdc++ of its own."""
    if layer.role is LayerRole.COMPILER:
        _write_linker_scripts(folder, "libstdc++.so", "INPUT(-l:libstdc++.a)")
        _hide_symbols_of(folder, "libstdc++.a")
    return packages


def share_the_systems(layer: Layer, folder: Path, packages: list[UnpackedPackage]) -> list[UnpackedPackage]:
    """Link the system's libstdc++ and libgcc_s, and only the symbols that they lack statically."""
    try:
        if layer.kind is LayerRole.NEWER_RUNTIME:
            return _keep_only_newer_symbols(folder, packages, glibc=layer.name.rpartition("-")[2])
        if layer.kind in (LayerRole.COMPILER, LayerRole.PACKAGES):
            _strip_runtimes(folder, layer.serves.triplet)
        if layer.kind is LayerRole.COMPILER:
            return _arrange_compiler(folder, packages, glibc=layer.version_of(f"sysroot_{layer.serves.conda_subdir}"))
    except (ValueError, LookupError, StopIteration, FileNotFoundError, struct.error) as error:
        raise InputError(
            "image-assembly-failed",
            f"The layer {layer.name} does not have GCC's runtime libraries as conda-forge packs them ({error!r}).",
            "Use the unedited lock that came with the wheel. After `wheelyard image refresh`, restore images/locks.",
        ) from error
    return packages


@dataclass(frozen=True)
class _Runtime:
    """A shared library of conda-forge's GCC, and the archive that has the same code."""

    library: SharedLibrary
    archive: Path
    # Its symbols that every system with the layer's glibc has, and the version of each of the others.
    older: Collection[str]
    newer: Mapping[str, str]

    @classmethod
    def find(cls, folder: Path, soname: str, archive_name: str, glibc: str) -> "_Runtime":
        [archive] = folder.glob(f"lib/gcc/*/*/{archive_name}")
        library = SharedLibrary((folder / "lib" / soname).read_bytes())
        exports = library.exports()
        allowed = {version for version in set(exports.values()) if _is_allowed(version, _ALLOWED[glibc])}
        newer = {name: version for name, version in exports.items() if version not in allowed}
        return cls(library, archive, exports.keys() - newer.keys(), newer)

    def write_newer_part(self, path: Path) -> RuntimeSplit:
        """`inside/licences.py` looks for its comment."""
        split = RuntimeSplit(read_archive(self.archive.read_bytes()), self.older, self.newer)
        _create(path, write_archive(list(split.members(f"Linked from {path.name}"))))
        return split


def _is_allowed(version: str, limits: Mapping[str, tuple[int, ...]]) -> bool:
    family, number = found.groups("") if (found := _VERSION.fullmatch(version)) else ("", "")
    return family in limits and tuple(map(int, filter(None, number.split(".")))) <= limits[family]


def _arrange_compiler(folder: Path, packages: list[UnpackedPackage], glibc: str) -> list[UnpackedPackage]:
    """The linker's copy of each shared library withholds the newer symbols, so it takes those from an archive.

    They stay in that copy for the libraries of `packages` that need them, or no program could link one of those.
    """
    cxx = _Runtime.find(folder, "libstdc++.so.6", "libstdc++.a", glibc)
    split = cxx.write_newer_part(nonshared := cxx.archive.with_name(_NONSHARED))
    _create(cxx.archive.with_name("libstdc++_system.so"), cxx.library.withholding(split.symbols | split.hooks))
    # conda-forge's code for time zones calls dladdr.
    _write_linker_scripts(folder, "libstdc++.so", f"GROUP(-l:libstdc++_system.so -l:{_NONSHARED} AS_NEEDED(-ldl))")
    # A later runtime exports some names of GCC 8's libstdc++fs.a, for classes that have another layout.
    _hide_symbols_of(folder, f"libstdc++.a,libstdc++fs.a,libstdc++exp.a,libsupc++.a,{_NONSHARED}")

    gcc = _Runtime.find(folder, "libgcc_s.so.1", "libgcc.a", glibc)
    static = {name for _, file in read_archive(gcc.archive.read_bytes()) for name in file.definitions}
    _create(gcc.archive.with_name("libgcc_s_system.so"), gcc.library.withholding(static & gcc.newer.keys()))
    _write_linker_scripts(folder, "libgcc_s.so", "GROUP(-l:libgcc_s_system.so -lgcc)")
    if glibc == "2.17":
        _adapt_headers_to_gcc_4(folder)
    return _with_files(folder, packages, {cxx.archive: nonshared})


def _adapt_headers_to_gcc_4(folder: Path) -> None:
    """That runtime's locales have no facets for GCC 5's std::string, and it can read a handler only by setting one."""
    getter = re.compile(rb"\b(\w+_handler) get_(\w+)\(\) noexcept;")
    # Always inlined, or the linker could choose the archive's function, which reads a copy of the handler.
    inline = (
        rb"__attribute__((__always_inline__)) inline \1 get_\2() noexcept"
        rb" { \1 __found = set_\2(nullptr); set_\2(__found); return __found; }"
    )
    for path in list(walk(folder)):
        if path.name == "c++config.h":
            abi = b"# define _GLIBCXX_USE_CXX11_ABI "
            rewrite(path, path.read_bytes().replace(abi + b"1", abi + b"0"))
        elif path.name in ("exception", "new") and path.is_file():
            rewrite(path, getter.sub(inline, path.read_bytes()))


def _keep_only_newer_symbols(folder: Path, packages: list[UnpackedPackage], glibc: str) -> list[UnpackedPackage]:
    """Leave what `inside/newer_runtime.py` links into a wheel: an archive for each library, and their symbols."""
    made, versions = {}, {}
    for soname, name in (("libstdc++.so.6", "libstdc++"), ("libgcc_s.so.1", "libgcc")):
        runtime = _Runtime.find(folder, soname, f"{name}.a", glibc)
        made[runtime.archive] = folder / f"{name}_newer.a"
        symbols = runtime.write_newer_part(made[runtime.archive]).symbols
        versions[soname] = {"versions": sorted(set(runtime.newer.values())), "symbols": sorted(symbols)}
    for path in set(folder.iterdir()) - set(made.values()):
        remove_tree(path)
    _create(folder / "symbols.json", json.dumps(versions, indent=1).encode())
    return _with_files(folder, packages, made)


def _strip_runtimes(folder: Path, triplet: str) -> None:
    """Their debug information is many times the size of their code, and would end up in wheels."""
    for path in _runtime_files(folder, triplet):
        content = path.read_bytes()
        if content.startswith(b"\x7fELF"):
            rewrite(path, SharedLibrary(content).stripped())
        elif content.startswith(b"!<arch>"):
            rewrite(path, write_archive([(name, file.stripped()) for name, file in read_archive(content)]))


def _runtime_files(folder: Path, triplet: str) -> Iterator[Path]:
    places = [place.format(triplet=triplet) for place in _RUNTIME_FOLDERS]
    for path in sorted(path for place in places for path in folder.glob(f"{place}/lib*")):
        if _RUNTIME_FILE.fullmatch(path.name) and path.resolve() == folder.resolve() / path.relative_to(folder):
            yield path


def _create(path: Path, content: bytes) -> None:
    path.unlink(missing_ok=True)
    path.write_bytes(content)


def _write_linker_scripts(folder: Path, name: str, script: str) -> None:
    for path in [path for path in walk(folder) if path.name == name]:
        _create(path, f"{script}\n".encode())


def _hide_symbols_of(folder: Path, archives: str) -> None:
    """Two wheels in one process must never bind to each other's copy of what they linked statically."""
    for specs in folder.glob("lib/gcc/*/*/specs"):
        hidden = f"*link:\n%{{!r:--exclude-libs {archives}}} ".encode()
        rewrite(specs, specs.read_bytes().replace(b"*link:\n", hidden, 1))


def _with_files(folder: Path, packages: list[UnpackedPackage], made: Mapping[Path, Path]) -> list[UnpackedPackage]:
    """Give each file that was `made` from another to that one's package, whose licence it has."""
    relative = {
        PurePosixPath(old.relative_to(folder)): PurePosixPath(new.relative_to(folder)) for old, new in made.items()
    }
    return [
        replace(package, files=[*package.files, *(new for old, new in relative.items() if old in package.files)])
        for package in packages
    ]
