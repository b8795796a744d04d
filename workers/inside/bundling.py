"""Copies into a wheel the libraries that neither it, its dependencies nor the system has."""

import glob
import shutil
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from wheelyard.workers.inside import survey, wheelzip
from wheelyard.workers.inside.auditing import Auditwheel
from wheelyard.workers.inside.layout import Layout
from wheelyard.workers.inside.newer_runtime import NewerRuntime


def bundle(
    layout: Layout,
    binaries: Sequence[Path],
    name: str,
    supplied: Collection[str],
    auditwheel: Auditwheel,
    scratch: Path,
) -> tuple[str, list[Path]]:
    """Bundle what `binaries` need, except the `supplied` libraries. Return the wheel's new name, and the copies.

    auditwheel sees only the binaries, each in a numbered folder. It would stumble on data that looks like one, refuse
    any folder named purelib, and replace every file under .data/scripts that needs a library with a Python script.
    """
    info, stage = wheelzip.dist_info(layout.folder), scratch / "staged"
    shutil.copytree(info, stage / info.name)
    staged = {Path(str(number), binary.name): binary for number, binary in enumerate(binaries)}
    for place, binary in staged.items():
        (stage / place.parent).mkdir()
        (stage / place).hardlink_to(binary)
    name, repaired = _audit(stage, name, supplied, auditwheel, scratch)
    shutil.copytree(repaired / info.name, info, dirs_exist_ok=True)
    for place, binary in staged.items():
        (repaired / place).rename(binary)
    copies = []
    if libraries := {library.name: library for library in repaired.glob("*.libs/*")}:
        # The way from bin/ or lib/ to site-packages differs between Pythons and systems, so no run path may take it.
        outside = layout.folder / info.with_suffix(".data").name / "data/lib"
        for in_site_packages, home in ((True, layout.folder), (False, outside)):
            users = [binary for binary in binaries if layout.is_in_site_packages(binary) == in_site_packages]
            for library in _needed_among(libraries, users):
                (home / library.parent.name).mkdir(parents=True, exist_ok=True)
                copies.append(Path(shutil.copy(library, home / library.parent.name)))
    return name, sorted(copies)


def _audit(
    stage: Path, name: str, supplied: Collection[str], auditwheel: Auditwheel, scratch: Path
) -> tuple[str, Path]:
    runtime = NewerRuntime(Path(auditwheel.newer_runtime)) if auditwheel.newer_runtime else None
    wheel, folder = wheelzip.pack(stage, name, scratch, auditwheel.epoch, None, compress=False), scratch / "repaired"
    tagged = auditwheel.repair(
        wheel, folder, map(glob.escape, supplied), runtime.excuse_in_auditwheel if runtime else None
    )
    if not runtime or not (too_new := list(filter(runtime.is_needed_by, survey.binaries_in(folder)))):
        return tagged, folder
    # A second run, which overlooks nothing, bundles the supplied library. It reads each bundled library by itself.
    (made := scratch / "runtime").mkdir()
    runtime.supply(too_new, made)
    wheel = wheelzip.pack(folder, name, made, auditwheel.epoch, None, compress=False)
    present = [*supplied, *(library.name for library in folder.glob("*.libs/*"))]
    again = replace(auditwheel, library_path=f"{made}:{auditwheel.library_path}")
    return again.repair(wheel, scratch / "supplied", map(glob.escape, present)), scratch / "supplied"


def _needed_among(libraries: dict[str, Path], users: Iterable[Path]) -> set[Path]:
    found, waiting = set[Path](), list(users)
    while waiting:
        new = {libraries[name] for name in survey.dynamic_entries(waiting.pop(), "needed") if name in libraries} - found
        found |= new
        waiting += new
    return found
