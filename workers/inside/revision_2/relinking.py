"""`inside/relinking.py` as revision 2 has it: auditwheel gets the whole wheel, and run paths follow the zip."""

import os
import re
import shutil
import subprocess
from collections.abc import Callable, Collection
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from wheelyard.workers.inside import retag, wheelzip
from wheelyard.workers.inside.auditing import Auditwheel
from wheelyard.workers.inside.survey import binaries_in, dynamic_entries, run_paths

_ORIGIN = re.compile(r"\$ORIGIN|\$\{ORIGIN\}")


def relink(
    wheel: Path,
    folder: Path,
    name: str,
    auditwheel: Auditwheel,
    is_ignored: Callable[[Path], bool],
    scratch: Path,
    frameworks: Collection[str],
) -> tuple[str, dict[str, Any]]:
    moved = retag.make_platform_specific(folder, name)
    if _connect_libraries(folder, binaries_in(folder)) or moved or name != wheel.name:
        wheel = wheelzip.pack(folder, name, scratch, auditwheel.epoch, None, compress=False)
    shutil.rmtree(folder)
    name = auditwheel.repair(wheel, folder)
    for binary in binaries_in(folder):
        to_packages = [
            f"$ORIGIN/{os.path.relpath(folder / place, binary.parent)}"
            for library in dynamic_entries(binary, "needed")
            for glob, place in auditwheel.excluded.items()
            if place and fnmatchcase(library, glob)
        ]
        _keep_only_relative(binary, to_packages)
    return name, {}


def _connect_libraries(folder: Path, binaries: list[Path]) -> bool:
    """Add run paths from each binary to the wheel's libraries that it needs. Return whether any changed.

    Without them, auditwheel misses a library that is in the wheel, or adds a copy from the build folder.
    """
    installed = [binary for binary in binaries if not binary.relative_to(folder).parts[0].endswith(".data")]
    by_name, changed = {binary.name: binary for binary in installed}, False
    for binary in installed:
        paths = run_paths(binary)
        reached = [Path(_ORIGIN.sub(str(binary.parent), path)) for path in paths if _ORIGIN.match(path)]
        lost = [
            by_name[name].parent
            for name in dynamic_entries(binary, "needed")
            if name in by_name and not any((place / name).exists() for place in reached)
        ]
        if lost:
            _set(binary, [*(f"$ORIGIN/{os.path.relpath(place, binary.parent)}" for place in lost), *paths])
            changed = True
    return changed


def _keep_only_relative(binary: Path, added: list[str]) -> None:
    """Keep only $ORIGIN run paths, plus `added`.

    The compiler and Python add paths under /opt, which are missing or wrong on a user's machine.
    """
    paths = run_paths(binary)
    if (kept := [*filter(_ORIGIN.match, paths), *added]) != paths:
        _set(binary, kept)


def _set(binary: Path, paths: list[str]) -> None:
    same_tag = [] if dynamic_entries(binary, "runpath") else ["--force-rpath"]
    # Set the path first: --remove-rpath alone would leave the old text in the file.
    subprocess.run(["patchelf", *same_tag, "--set-rpath", ":".join(dict.fromkeys(paths)), binary], check=True)
    if not paths:
        subprocess.run(["patchelf", "--remove-rpath", binary], check=True)
