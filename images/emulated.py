"""Lays out the layers of an emulated Linux as the native ones are, and joins them into a root for qemu."""

import os
import struct
from pathlib import Path, PurePosixPath

from wheelyard.core.files import remove_tree
from wheelyard.images.editing import rewrite
from wheelyard.images.layers import FILE_TIME, Image, Layer, LayerRole

# qemu looks here first for each file that an emulated program opens.
GUEST_FILES = "usr/guest"
# Where a job mounts the compiled `inside/emulation.c`. Without that mount, the image is a plain x86-64 one.
PRELOADED = "/emulation"


def arrange(layer: Layer, folder: Path) -> None:
    if layer.role is LayerRole.QEMU:
        for program in folder.glob("bin/*"):
            if not program.name.startswith("qemu-"):
                program.unlink()
    if layer.role is layer.kind:
        return
    if layer.kind is LayerRole.SYSTEM:
        remove_tree(folder / "lib")
        (folder / layer.serves.triplet / "lib").rename(folder / "lib")
        remove_tree(folder / layer.serves.triplet / "include")
    elif layer.kind is LayerRole.COMPILER:
        # A native compiler has its runtime libraries in lib/ too, which is where run paths lead.
        for runtime in (*folder.glob("lib/gcc/*/*/lib*.so.*"), *folder.glob("*/lib/libgfortran.so.*")):
            os.link(runtime, folder / "lib" / runtime.name, follow_symlinks=False)
    elif layer.kind is LayerRole.PYTHON:
        library = folder / "lib" / f"python{layer.name.rpartition('-')[2]}"
        # One describes conda's own compilers. PyO3 stops if it finds two.
        for other in (*library.glob("_sysconfigdata*conda*"), *library.glob("*.orig")):
            other.unlink()
        _keep_bytecode_valid(library)


def _keep_bytecode_valid(library: Path) -> None:
    """Its Python cannot run here to compile its library, so give the package's own bytecode the image's file time."""
    for compiled in sorted(library.rglob("*.pyc")):
        source = compiled.parent.parent / f"{compiled.name.partition('.')[0]}.py"
        # The installer has written the prefix into sysconfig's data.
        if source.name.startswith("_sysconfigdata") or not source.exists():
            compiled.unlink()
        else:
            content = compiled.read_bytes()
            rewrite(compiled, content[:4] + struct.pack("<III", 0, FILE_TIME, source.stat().st_size) + content[16:])


def links(image: Image) -> dict[str, PurePosixPath]:
    """Return the links that the image's skeleton needs."""
    emulation, system = image.poses_as.emulation, image.own(LayerRole.SYSTEM)
    if not (emulation and system):
        return {}
    return {
        f"lib/{emulation.loader}": system.sysroot / "lib64" / emulation.loader,
        f"{GUEST_FILES}/lib64": system.sysroot / "lib64",
        "etc/ld.so.preload": PurePosixPath(PRELOADED, "host.list"),
        f"{GUEST_FILES}/etc/ld.so.preload": PurePosixPath(PRELOADED, "guest.list"),
    }
