"""The skeleton, an image's top layer: the links and small files that join the other layers into one Linux system."""

import re
import struct
from collections.abc import Mapping
from pathlib import Path, PurePosixPath

from wheelyard.images import emulated
from wheelyard.images.layers import Image, Layer, LayerRole, platform_of_layer

USER_NAME = "builder"
FALLBACK_UID = 61000

# The libraries other than glibc that manylinux_2_28 lets a wheel expect on the system.
_SYSTEM_LIBRARIES = {
    LayerRole.SYSTEM: ("libatomic.so.1", "libgcc_s.so.1", "libstdc++.so.6"),
    LayerRole.LIBRARIES: (
        "libGL.so.1",
        "libICE.so.6",
        "libSM.so.6",
        "libX11.so.6",
        "libXext.so.6",
        "libXrender.so.1",
        "libexpat.so.1",
        "libglib-2.0.so.0",
        "libgobject-2.0.so.0",
        "libgthread-2.0.so.0",
        "libz.so.1",
    ),
}
_WINE_LIBRARIES = {LayerRole.SYSTEM: ("libgcc_s.so.1", "libunwind.so.8")}
_WINE_FOLDERS = ("usr/lib/wine", "usr/lib/x86_64-linux-gnu", "usr/share/wine")
_FIRST_ON_PATH = {LayerRole.PYTHON: 0, LayerRole.COMPILER: 1, LayerRole.CUDA: 2, LayerRole.PACKAGES: 3}
_X86_64_GLIBC_LIBRARY = 0x0303


def account_files(uid: int, gid: int) -> dict[str, str]:
    """Return an `/etc/passwd` and an `/etc/group` in which this uid has the constant user name."""
    root_user, root_group = ("root:x:0:0::/tmp:/bin/bash\n", "root:x:0:\n") if uid else ("", "")
    return {
        "passwd": f"{root_user}{USER_NAME}:x:{uid}:{gid}::/tmp/home:/bin/bash\n",
        "group": f"{USER_NAME}:x:{gid}:\n{root_group}",
    }


def loader_configuration(image: Image) -> str:
    """Return an `/etc/ld.so.conf`. It is unused, unless NVIDIA's container toolkit writes the loader's cache anew."""
    return "".join(f"{image.layer(role).prefix}/lib\n" for role in _shared_libraries(image))


def write_skeleton(image: Image, folders: Mapping[LayerRole, Path], root: Path) -> None:
    """`folders` says where each layer's prefix is on this machine."""
    sysroot = image.layer(LayerRole.SYSTEM).sysroot
    [own_system] = (layer for layer in image.own_layers if layer.kind is LayerRole.SYSTEM)
    links = {
        "bin": PurePosixPath("usr/bin"),
        "sbin": sysroot / "sbin",
        "lib64": sysroot / "lib64",
        "usr/lib64": own_system.sysroot / "usr/lib64",
        "usr/lib/locale": sysroot / "usr/lib64/locale",
        "usr/bin/sh": PurePosixPath("bash"),
    }
    # A recipe's packages replace our tools, but neither the compiler nor Python.
    for layer in sorted(image.layers, key=_place_on_path):
        for name, program in _programs(layer, folders[layer.role]).items():
            links.setdefault(f"usr/bin/{name}", program)
    for layer in image.own_layers:
        if layer.kind is LayerRole.COMPILER:
            links["usr/include"] = layer.sysroot / "usr/include"
        elif layer.role is LayerRole.CUDA:
            links["usr/local/cuda"] = layer.prefix
        elif layer.kind is LayerRole.PACKAGES:
            links |= {f"usr/local/{part}": layer.prefix / part for part in ("include", "lib", "share")}
        elif layer.role is LayerRole.WINE:
            links |= {place: layer.prefix / place for place in _WINE_FOLDERS}
    links |= emulated.links(image)
    for name, target in links.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).symlink_to(target)

    (root / "tmp").mkdir()
    (root / "etc").mkdir(exist_ok=True)
    shared = _shared_libraries(image)
    files = {
        **account_files(FALLBACK_UID, FALLBACK_UID),
        "hosts": "127.0.0.1 localhost wheelyard\n::1 localhost\n",
        "nsswitch.conf": "passwd: files\ngroup: files\nhosts: files dns\n",
        "resolv.conf": "",
        "ld.so.conf": loader_configuration(image),
    }
    for name, text in files.items():
        (root / "etc" / name).write_text(text)
    libraries = [image.layer(role).prefix / "lib" / name for role, names in shared.items() for name in names]
    (root / "etc/ld.so.cache").write_bytes(_loader_cache(libraries, _X86_64_GLIBC_LIBRARY))
    if emulation := image.poses_as.emulation:
        holders = [layer for layer in image.own_layers if layer.kind in _SYSTEM_LIBRARIES]
        libraries = [
            next(layer.prefix / "lib" / name for layer in having)
            for names in _SYSTEM_LIBRARIES.values()
            for name in names
            if (having := [layer for layer in holders if (folders[layer.role] / "lib" / name).exists()])
        ]
        (root / emulated.GUEST_FILES / "etc/ld.so.cache").write_bytes(
            _loader_cache(libraries, emulation.loader_cache_flags)
        )


def _shared_libraries(image: Image) -> Mapping[LayerRole, tuple[str, ...]]:
    names = _WINE_LIBRARIES if image.find(LayerRole.WINE) else _SYSTEM_LIBRARIES
    return {role: names[role] for role in names if image.find(role)}


def _place_on_path(layer: Layer) -> int:
    """An emulated Linux's compiler hides the native one. Its packages' programs are slow, so they hide nothing."""
    if layer.role is layer.kind:
        return _FIRST_ON_PATH.get(layer.role, len(_FIRST_ON_PATH))
    return len(_FIRST_ON_PATH) + 1 if layer.kind is LayerRole.PACKAGES else 0


def _programs(layer: Layer, folder: Path) -> dict[str, PurePosixPath]:
    if platform_of_layer(layer.role).is_cross_compiled and layer.kind is not LayerRole.PACKAGES:
        return {}
    if layer.role is LayerRole.HELPERS:
        return {"auditwheel": layer.prefix / "bin/auditwheel"}
    if layer.role is LayerRole.PYTHON:
        return dict.fromkeys(("python", f"python{layer.version_of('python')[0]}"), layer.prefix / "bin/python")
    if layer.kind is LayerRole.SYSTEM:
        return {name: layer.sysroot / "usr/bin" / name for name in ("getconf", "ldd", "locale")}
    names = [path.name for path in sorted(folder.glob("bin/*")) if not path.name.startswith("python")]
    programs = {name: layer.prefix / "bin" / name for name in names}
    # conda names its compilers as cross compilers; projects ask for plain `gcc`.
    return programs | {name.removeprefix(f"{layer.serves.triplet}-"): program for name, program in programs.items()}


def _loader_cache(libraries: list[PurePosixPath], flags: int) -> bytes:
    """An `ld.so.cache` with just these libraries.

    ldconfig can only list whole folders, and a link elsewhere would break a library's `$ORIGIN`.
    """

    def loader_order(library: PurePosixPath) -> list[tuple[int, int]]:
        # glibc compares runs of digits as numbers, and puts them after every other character.
        parts = re.findall(r"[0-9]+|.", library.name)
        return [(1, int(part)) if part.isdigit() else (0, ord(part)) for part in parts]

    header, entry = struct.Struct("<20sII20x"), struct.Struct("<iIIIQ")
    strings_start = header.size + entry.size * len(libraries)
    entries = strings = b""
    for library in sorted(libraries, key=loader_order, reverse=True):
        path_at = strings_start + len(strings)
        strings += bytes(library) + b"\0"
        name_at = path_at + len(bytes(library)) - len(library.name)
        entries += entry.pack(flags, name_at, path_at, 0, 0)
    return header.pack(b"glibc-ld.so.cache1.1", len(libraries), len(strings)) + entries + strings
