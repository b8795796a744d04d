"""Turns an unpacked conda environment into a layer: smaller, and fit for manylinux builds."""

import gzip
import re
import struct
import subprocess
from collections.abc import Iterable
from pathlib import Path

from elftools.elf.dynamic import DynamicSegment
from elftools.elf.elffile import ELFFile
from elftools.elf.enums import ENUM_D_TAG

from wheelyard.core.errors import ServiceError
from wheelyard.core.files import normalise_tree, remove_tree
from wheelyard.images import emulated, windows
from wheelyard.images.conda import UnpackedPackage
from wheelyard.images.cuda import arrange_toolkit
from wheelyard.images.editing import rewrite
from wheelyard.images.gcc_runtimes import ArrangeRuntimes
from wheelyard.images.layers import FILE_TIME, Layer, LayerRole
from wheelyard.images.licences import keep_licences

_SYSROOT = "{triplet}/sysroot"
_NEVER_NEEDED = ("conda-meta", "CACHEDIR.TAG", "man", "share/doc", "share/info", "share/locale", "share/man")
# Left in place, these would let CMake find and link the libraries that our own tools happen to use.
_DEVELOPMENT_FILES = ("include", "lib/*.a", "lib/cmake", "lib/pkgconfig", "share/pkgconfig")
_PYTHON_EXTRAS = (
    "{triplet}",
    "compiler_compat",
    "lib/libgcc_s.so",
    "lib/libgomp.*",
    "lib/libitm.*",
    "lib/libquadmath.*",
    "lib/python*/idlelib",
    "lib/python*/test",
    "lib/python2*/**/*.py[co]",
    "share/terminfo",
    "lib/terminfo",
)
_UNUSED = {
    LayerRole.SYSTEM: (
        *_DEVELOPMENT_FILES,
        f"{_SYSROOT}/usr/include",
        f"{_SYSROOT}/usr/lib64/locale/locale-archive.tmpl",
        f"{_SYSROOT}/usr/lib64/lib[cm].a",
        f"{_SYSROOT}/usr/lib64/libm-*.a",
        f"{_SYSROOT}/usr/share",
        "lib/lib*san.so*",
    ),
    LayerRole.LIBRARIES: (*_DEVELOPMENT_FILES, "bin", "share/X11"),
    LayerRole.SHELL: _DEVELOPMENT_FILES,
    LayerRole.TOOLS: (*_DEVELOPMENT_FILES, "bin/ccmake", "share/cmake-*/Help"),
    LayerRole.COMPILER: (
        f"{_SYSROOT}/usr/lib64/locale",
        f"{_SYSROOT}/usr/lib64/gconv",
        f"{_SYSROOT}/usr/share",
        "libexec/gcc/*/*/cc1obj*",
        "lib/gcc/*/*/lib*san*",
        "lib/gcc/*/*/libstdc++.so.*",
        "lib/lib*san.so*",
    ),
    # Another Python may come along with a tool, but nothing must be built against it.
    LayerRole.PACKAGES: (
        "lib/libstdc++.so",
        "include/python*",
        "lib/libpython*.so",
        "lib/pkgconfig/python*",
        "bin/pip*",
    ),
    LayerRole.CUDA: ("lib/libstdc++.so",),
    LayerRole.RUST: ("bin/rust-gdb*", "bin/rust-lldb", "lib/rustlib/*/lib/librustc-*_rt.*san.a"),
    LayerRole.HELPERS: (*_DEVELOPMENT_FILES, *_PYTHON_EXTRAS, "lib/libpython*"),
    LayerRole.PROXY: (*_DEVELOPMENT_FILES, "bin", "etc", "lib/nginx", "ssl", "var"),
    LayerRole.QEMU: (*_DEVELOPMENT_FILES, "etc", "libexec", "share"),
    LayerRole.PYTHON: ("lib/cmake", *_PYTHON_EXTRAS),
}


def tailor(layer: Layer, folder: Path, packages: list[UnpackedPackage], arrange_runtimes: ArrangeRuntimes) -> None:
    """A layer of an emulated Linux is tailored like the native one of its kind, but none of its programs is run."""
    triplet, has_own_python = layer.serves.triplet, layer.role in (LayerRole.PYTHON, LayerRole.HELPERS)
    if layer.role is LayerRole.SYSTEM:
        _ensure_utf8_locale(folder / triplet / "sysroot")
    emulated.arrange(layer, folder)
    unused = (*_NEVER_NEEDED, *(_UNUSED | windows.UNUSED).get(layer.kind, ()))
    _remove(folder, [pattern.format(triplet=triplet) for pattern in unused])
    _remove(folder, ["lib/python*/**/__pycache__"] if has_own_python else [])
    if layer.name == "system-wine":
        _remove(folder, [f"{triplet}/sysroot/usr/lib/locale/locale-archive*"])
    windows.arrange(layer, folder)
    packages = arrange_runtimes(layer, folder, packages)
    if layer.role is LayerRole.CUDA:
        arrange_toolkit(folder, str(layer.prefix))
    elif layer.kind is LayerRole.PYTHON:
        _keep_only_python_for_linking(folder)
        _keep_libraries_private(folder)
        # Up to 3.8, Python.h includes crypt.h for no use of its own, and glibc 2.28 no longer has it.
        for config in folder.glob("include/python*/pyconfig.h"):
            rewrite(config, config.read_bytes().replace(b"#define HAVE_CRYPT_H 1", b"/* #undef HAVE_CRYPT_H */"))
    elif layer.role is LayerRole.CLOCK:
        _tame_faketime(folder / "lib/faketime/libfaketimeMT.so.1")
    elif layer.role is LayerRole.TOOLS:
        _remove_linker_names(folder)
    if layer.kind in (
        LayerRole.COMPILER,
        LayerRole.CUDA,
        LayerRole.NEWER_RUNTIME,
        LayerRole.PACKAGES,
        LayerRole.PYTHON,
        LayerRole.MINGW,
        LayerRole.WINDOWS_PACKAGES,
    ):
        keep_licences(folder, packages)
    normalise_tree(folder, FILE_TIME)
    if has_own_python:
        _compile_bytecode(layer, folder)


def rename_needed_linker_names(folder: Path) -> None:
    """Python 3.9's sqlite3 module needs libsqlite3.so, a name that must not exist, or builds would link to that copy.

    Such a module gets a name of the same length that no linker looks for.
    """
    for module in sorted(folder.glob("lib/python*/lib-dynload/*.so")):
        with module.open("rb") as file:
            segments = (each for each in ELFFile(file).iter_segments() if isinstance(each, DynamicSegment))
            needed = [vars(tag)["needed"] for segment in segments for tag in segment.iter_tags("DT_NEEDED")]
        for gone in (folder / "lib" / name for name in needed if name.endswith(".so")):
            if not gone.exists() and (library := min(gone.parent.glob(f"{gone.name}.*"), default=None)):
                if not (link := gone.with_suffix(".dl")).exists():
                    link.symlink_to(library.name)
                rewrite(module, module.read_bytes().replace(f"{gone.name}\0".encode(), f"{link.name}\0".encode()))


def _remove(folder: Path, patterns: Iterable[str]) -> None:
    for pattern in patterns:
        for path in sorted(folder.glob(pattern)):
            remove_tree(path)


def _tame_faketime(library: Path) -> None:
    # Its clock_nanosleep shifts monotonic deadlines, which breaks time.sleep. Rename it, to use glibc's.
    content = library.read_bytes().replace(b"clock_nanosleep\0", b"clock_nanosleeP\0", 1)
    # The end of any subshell removes the semaphore that its processes share, and one that is starting then exits.
    # A fixed shift needs none, and with an invalid name it does without.
    rewrite(library, content.replace(b"/faketime_sem_", b"/faketime/sem_"))


def _remove_linker_names(folder: Path) -> None:
    for path in folder.glob("lib/lib*.so"):
        if path.is_symlink() and not path.name.startswith("libpython"):
            path.unlink()


def _ensure_utf8_locale(sysroot: Path) -> None:
    """Make the C.UTF-8 locale, which glibc 2.17 lacks, with that glibc's localedef."""
    locale = sysroot / "usr/lib64/locale/C.utf8"
    if locale.exists():
        return
    sources = sysroot / "usr/share/i18n"
    (sources / "UTF-8").write_bytes(gzip.decompress((sources / "charmaps/UTF-8.gz").read_bytes()))
    localedef: list[str | Path] = [
        sysroot / "lib64/ld-linux-x86-64.so.2",
        "--library-path",
        sysroot / "lib64",
        sysroot / "usr/bin/localedef",
    ]
    # It exits 1 for the categories that the POSIX source leaves at their defaults.
    made = subprocess.run(
        [*localedef, "--force", "-i", sources / "locales/POSIX", "-f", sources / "UTF-8", locale],
        env={},
        capture_output=True,
    )
    if not (locale / "LC_CTYPE").exists():
        raise _cannot_run("The localedef of glibc", made.stderr)


def _keep_only_python_for_linking(folder: Path) -> None:
    """Remove other packages' headers and link names, or builds would find Python's own OpenSSL and libffi."""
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
        rewrite(path, bytes(content))


def _compile_bytecode(layer: Layer, folder: Path) -> None:
    """Compile the standard library now. The image is read-only, so Python would otherwise do it at every start."""
    script = Path(__file__).with_name("compile_bytecode.py")
    result = subprocess.run(
        [folder / "bin/python", "-B", "-S", "-W", "ignore", "-", str(layer.prefix)],
        input=script.read_bytes(),
        cwd=folder,
        env={"PYTHONHASHSEED": "0", "LC_ALL": "C"},
        capture_output=True,
    )
    if result.returncode != 0:
        raise _cannot_run(f"The Python of the layer {layer.name}", result.stderr)


def _cannot_run(program: str, stderr: bytes) -> ServiceError:
    return ServiceError(
        "image-assembly-failed",
        f"{program} does not run here: {stderr.decode(errors='replace')[-500:]}",
        "A worker needs x86-64 Linux with glibc 2.17 or newer, and a cache folder that allows execution.",
    )
