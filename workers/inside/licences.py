"""Adds to a wheel the licence texts of the image's libraries that were bundled or linked into it."""

import json
import re
import shutil
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from wheelyard.workers.inside.behaviour import BUNDLES_OUTSIDE_SITE_PACKAGES, COMPLETES_GCC_LICENCES

# The name of a type that only the C++ runtime itself defines. It survives stripping.
_STATIC_CXX_RUNTIME = re.compile(rb"N10__cxxabiv117__class_type_infoE\0(?<!_ZT[VIS].{34})", re.DOTALL)
# The comment in each archive that has only a runtime's newer symbols.
_NEWER_SYMBOLS = re.compile(rb"Linked from (lib(?:stdc\+\+|gcc)_[a-z]{1,20}\.a)\0")
# An error message that only the CUDA runtime holds.
_STATIC_CUDA_RUNTIME = re.compile(rb"CUDA driver version is insufficient for CUDA runtime version\0")
# Messages of MinGW's runtime, which is always linked statically.
_STATIC_ON_WINDOWS = {
    b"Mingw-w64 runtime failure": ("libmingw32.a", "libgcc.a"),
    b"Error cleaning up spin_keys for thread": ("libwinpthread.a",),
    b"\nlibgomp: ": ("libgomp.a",),
}
# The hash added to a bundled library's name: 8 digits by auditwheel, 32 by delvewheel.
AUDITWHEEL_HASH = re.compile(r"-[0-9a-f]{8}(?:[0-9a-f]{24})?(?=\.)")


def add_licences(
    folder: Path, dist_info: Path, binaries: Iterable[Path], prefixes: Sequence[str]
) -> list[dict[str, Any]]:
    """Return the packages whose texts were added."""
    libraries = set()
    homes = [folder, dist_info.with_suffix(".data") / "data/lib"] if BUNDLES_OUTSIDE_SITE_PACKAGES else [folder]
    for binary in binaries:
        beside_modules = binary.suffix == ".dll" and AUDITWHEEL_HASH.search(binary.name)
        if beside_modules or (binary.parent.parent in homes and binary.parent.suffix == ".libs"):
            libraries.add(AUDITWHEEL_HASH.sub("", binary.name))
        content = binary.read_bytes()
        for mark, names in _STATIC_ON_WINDOWS.items() if content.startswith(b"MZ") else ():
            libraries.update(names if mark in content else ())
        if _STATIC_CXX_RUNTIME.search(content):
            libraries.add("libstdc++.a")
        libraries.update(name.decode() for name in _NEWER_SYMBOLS.findall(content))
        if _STATIC_CUDA_RUNTIME.search(content) and not binary.name.startswith("libcudart"):
            libraries.add("libcudart_static.a")

    summary, packages = [], []
    target = dist_info / "licenses/bundled"
    for home in (Path(prefix, "share/wheelyard") for prefix in prefixes):
        catalogue = json.loads((home / "packages.json").read_text()) if home.is_dir() else {}
        for name, package in catalogue.items():
            owned = sorted(libraries.intersection(package["libraries"]))
            libraries.difference_update(owned)
            if owned:
                packages.append({**package, "name": name, "libraries": owned})
                summary.append(f"{', '.join(owned)}: {name} {package['version']}, {package['licence']}")
                if (home / "licences" / name).is_dir():
                    shutil.copytree(home / "licences" / name, target / name, dirs_exist_ok=True)
                if COMPLETES_GCC_LICENCES and "GCC-exception" in package["licence"]:
                    _complete_gcc_licence(target / name, prefixes)
    if summary:
        target.mkdir(parents=True, exist_ok=True)
        (target / "LIBRARIES.txt").write_text("\n".join(summary) + "\n")
    return packages


def _complete_gcc_licence(folder: Path, prefixes: Sequence[str]) -> None:
    """Some of GCC's packages lack the GPL or the exception to it. The compiler's layer has both."""
    for name in ("COPYING3", "RUNTIME.LIBRARY.EXCEPTION"):
        texts = [
            text for prefix in prefixes for text in sorted(Path(prefix).glob(f"share/wheelyard/licences/*/{name}"))
        ]
        if texts and not any(folder.glob(f"{name}*")):
            folder.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(texts[0], folder / name)
