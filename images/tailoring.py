"""Turns an unpacked conda environment into a layer: smaller, and fit for manylinux builds."""

import json
import re
import shutil
import struct
import subprocess
from collections.abc import Iterable
from pathlib import Path

from elftools.elf.dynamic import DynamicSegment
from elftools.elf.elffile import ELFFile
from elftools.elf.enums import ENUM_D_TAG

from wheelyard.core.errors import ServiceError
from wheelyard.core.files import normalise_tree, remove_tree, walk
from wheelyard.images.conda import UnpackedPackage
from wheelyard.images.layers import FILE_TIME, TRIPLET, Layer, Role

_SYSROOT = f"{TRIPLET}/sysroot"
_NEVER_NEEDED = ("conda-meta", "CACHEDIR.TAG", "man", "share/doc", "share/info", "share/locale", "share/man")
# Left in place, these would let CMake find and link the libraries that our own tools happen to use.
_DEVELOPMENT_FILES = ("include", "lib/*.a", "lib/cmake", "lib/pkgconfig", "share/pkgconfig")
_PYTHON_EXTRAS = (
    TRIPLET,
    "compiler_compat",
    "lib/libgcc_s.so",
    "lib/libgomp.*",
    "lib/libitm.*",
    "lib/libquadmath.*",
    "lib/python*/idlelib",
    "lib/python*/test",
    "lib/python*/**/__pycache__",
    "share/terminfo",
    "lib/terminfo",
)
_UNUSED = {
    Role.SYSTEM: (
        *_DEVELOPMENT_FILES,
        f"{_SYSROOT}/usr/include",
        f"{_SYSROOT}/usr/lib64/locale/locale-archive.tmpl",
        f"{_SYSROOT}/usr/lib64/lib[cm].a",
        f"{_SYSROOT}/usr/lib64/libm-*.a",
        f"{_SYSROOT}/usr/share",
        "lib/lib*san.so*",
    ),
    Role.LIBRARIES: (*_DEVELOPMENT_FILES, "bin", "share/X11"),
    Role.SHELL: _DEVELOPMENT_FILES,
    Role.TOOLS: (*_DEVELOPMENT_FILES, "bin/ccmake", "share/cmake-*/Help"),
    Role.COMPILER: (
        f"{_SYSROOT}/usr/lib64/locale",
        f"{_SYSROOT}/usr/lib64/gconv",
        f"{_SYSROOT}/usr/share",
        "libexec/gcc/*/*/cc1obj*",
        "lib/gcc/*/*/lib*san*",
        "lib/gcc/*/*/libstdc++.so.*",
        "lib/lib*san.so*",
    ),
    Role.HELPERS: (*_DEVELOPMENT_FILES, *_PYTHON_EXTRAS, "lib/libpython*"),
    Role.PYTHON: ("lib/cmake", *_PYTHON_EXTRAS),
}


def tailor(layer: Layer, folder: Path, packages: list[UnpackedPackage]) -> None:
    _remove(folder, (*_NEVER_NEEDED, *_UNUSED.get(layer.role, ())))
    if layer.role is Role.COMPILER:
        _link_cxx_runtime_statically(folder)
        _keep_licences(folder, packages)
    elif layer.role is Role.PYTHON:
        _keep_only_python_for_linking(folder)
        _keep_libraries_private(folder)
        _keep_licences(folder, packages)
    elif layer.role is Role.TOOLS:
        _remove_linker_names(folder)
    normalise_tree(folder, FILE_TIME)
    if layer.role in (Role.PYTHON, Role.HELPERS):
        _compile_bytecode(layer, folder)


def _remove(folder: Path, patterns: Iterable[str]) -> None:
    for pattern in patterns:
        for path in sorted(folder.glob(pattern)):
            remove_tree(path)


def _remove_linker_names(folder: Path) -> None:
    for path in folder.glob("lib/lib*.so"):
        if path.is_symlink() and not path.name.startswith("libpython"):
            path.unlink()


def _rewrite(path: Path, content: bytes) -> None:
    """Write a new file: the old one may be a hard link that others share."""
    mode = path.stat().st_mode
    path.unlink()
    path.write_bytes(content)
    path.chmod(mode)


def _link_cxx_runtime_statically(folder: Path) -> None:
    """conda-forge's libstdc++ is newer than manylinux allows, and auditwheel never bundles it."""
    for path in [path for path in walk(folder) if path.name == "libstdc++.so"]:
        path.unlink()
        path.write_text("INPUT(-l:libstdc++.a)\n")
    for specs in folder.glob("lib/gcc/*/*/specs"):
        # Hidden, so that two wheels in one process never bind to each other's copy.
        hidden = b"*link:\n%{!r:--exclude-libs libstdc++.a} "
        _rewrite(specs, specs.read_bytes().replace(b"*link:\n", hidden, 1))


def _keep_only_python_for_linking(folder: Path) -> None:
    """Python's compiler flags name its prefix, which would offer every project its OpenSSL, libffi and so on."""
    ours = re.compile(r"(lib)?(python|pip|pydoc)")
    for pattern in ("bin/*", "include/*", "lib/*.a", "lib/pkgconfig/*"):
        for path in sorted(folder.glob(pattern)):
            if not ours.match(path.name):
                remove_tree(path)
    _remove_linker_names(folder)


def _keep_libraries_private(folder: Path) -> None:
    """Change DT_RPATH to DT_RUNPATH, which the modules that Python loads do not inherit.

    Otherwise a wheel that forgot a library would find Python's copy, and pass its test.
    """
    for path in [*folder.glob("bin/python*"), *folder.glob("lib/*.so*"), *folder.glob("lib/python*/lib-dynload/*.so")]:
        if path.is_symlink() or not (content := bytearray(path.read_bytes())).startswith(b"\x7fELF"):
            continue
        with path.open("rb") as file:
            for segment in ELFFile(file).iter_segments():
                if isinstance(segment, DynamicSegment):
                    for position, tag in enumerate(segment.iter_tags()):
                        if tag["d_tag"] == "DT_RPATH":
                            struct.pack_into(
                                "<q", content, segment["p_offset"] + 16 * position, ENUM_D_TAG["DT_RUNPATH"]
                            )
        _rewrite(path, bytes(content))


def _keep_licences(folder: Path, packages: list[UnpackedPackage]) -> None:
    """Record which package owns each library, for the repair to copy its licence into a wheel."""
    catalogue = {}
    home = folder / "share/wheelyard"
    home.mkdir(parents=True)
    gpl_texts = [text for package in packages if (text := package.licence_folder / "COPYING3").is_file()]
    for package in packages:
        libraries = sorted({file.name for file in package.files if _is_library(folder / file)})
        if not libraries:
            continue
        catalogue[package.name] = {"version": package.version, "licence": package.licence, "libraries": libraries}
        texts = home / "licences" / package.name
        if package.licence_folder.is_dir():
            shutil.copytree(package.licence_folder, texts)
        for file in package.files:
            if file.is_relative_to("share/licenses") and (folder / file).is_file():
                texts.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(folder / file, texts / file.name)
        # GCC's packages carry their exception to the GPL, but not the GPL itself.
        if "GCC-exception" in package.licence and gpl_texts:
            texts.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(gpl_texts[0], texts / "COPYING3")
    (home / "packages.json").write_text(json.dumps(catalogue, indent=1, sort_keys=True))


def _is_library(path: Path) -> bool:
    return re.search(r"\.(a|so(\.[\w.]+)?)$", path.name) is not None and path.is_file() and not path.is_symlink()


def _compile_bytecode(layer: Layer, folder: Path) -> None:
    """The image is read-only, so without this every start of Python would compile its library again."""
    script = Path(__file__).with_name("compile_bytecode.py")
    result = subprocess.run(
        [folder / "bin/python", "-B", "-S", "-W", "ignore", "-", str(layer.prefix)],
        input=script.read_bytes(),
        cwd=folder,
        env={"PYTHONHASHSEED": "0", "LC_ALL": "C"},
        capture_output=True,
    )
    if result.returncode != 0:
        raise ServiceError(
            "image-assembly-failed",
            f"The Python of the layer {layer.name} does not run here: {result.stderr.decode(errors='replace')[-500:]}",
            "A worker needs x86-64 Linux with glibc 2.17 or newer, and a cache folder that allows execution.",
        )
