"""Repairs a built wheel: corrects its tags, bundles and links its libraries, adds licences and normalises the zip."""

import gc
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import partial
from itertools import filterfalse
from pathlib import Path
from typing import Any

from wheelyard.workers.inside import obstacles, retag, survey, wheelzip
from wheelyard.workers.inside.auditing import Auditwheel, load_auditwheel
from wheelyard.workers.inside.changes import Change, ChangeKind
from wheelyard.workers.inside.deflating import Deflater, KeptStreams
from wheelyard.workers.inside.elf_shortcuts import elf_shortcuts
from wheelyard.workers.inside.licences import add_licences
from wheelyard.workers.inside.native import MACHINE
from wheelyard.workers.inside.relabelling import relabelled
from wheelyard.workers.inside.relinking import relink


@dataclass(frozen=True)
class LinuxRepair:
    wheels: str
    output: str
    epoch: int
    build_tag: str | None
    python_tag: str
    abi: str
    policy: str
    library_path: str
    # Globs of the libraries not to bundle, each with its folder in the user's site-packages, if it has one.
    excluded: dict[str, str | None]
    prefixes: list[str]
    # The prefix of the `newer_runtime` layer, if the image has one.
    newer_runtime: str | None
    # Globs of the wheel's files that are data, whatever they hold.
    ignored: Sequence[str] = ()
    strip: bool = False
    # The requirement on each framework that the wheel is built against, and the local version that names them.
    frameworks: Mapping[str, str] = field(default_factory=dict)
    label: str = ""
    jobs: int = 1
    # The fields of `KeptStreams`, if the build has a cache.
    kept_streams: Mapping[str, Any] | None = None

    def finish_all(self) -> None:
        surveys = []
        kept = KeptStreams(**self.kept_streams) if self.kept_streams else None
        for wheel in sorted(Path(self.wheels).glob("*.whl")):
            labelled = relabelled(wheel, self.label, self.frameworks, self.epoch) if self.frameworks else wheel
            with Deflater(self.jobs, kept) as deflater:
                facts = self._finish(labelled, deflater)
            surveys.append(facts | {"changes": [*wheelzip.lost_in_repacking(wheel), *facts.get("changes", ())]})
        Path(self.output, "survey.json").write_text(json.dumps(surveys))

    def _finish(self, wheel: Path, deflater: Deflater) -> dict[str, Any]:
        scratch = Path(tempfile.mkdtemp())
        folder, name, own, packages = scratch / "built", wheel.name, set(), []
        facts: dict[str, Any] = {}
        wheelzip.unpack(wheel, folder)
        is_ignored = partial(self._is_ignored, folder)
        if binaries := list(filterfalse(is_ignored, survey.binaries_in(folder))):
            if damaged := next(filterfalse(survey.is_readable, binaries), None):
                sys.exit(obstacles.damaged(str(damaged.relative_to(folder))))
            own = {binary.name for binary in binaries}
            auditwheel = Auditwheel(self.policy, self.epoch, self.library_path, self.excluded, self.newer_runtime)
            name = retag.true_name(wheel.name, binaries, self.python_tag, self.abi)
            name, facts = relink(wheel, folder, name, auditwheel, is_ignored, scratch, self.frameworks)
            binaries = list(filterfalse(is_ignored, survey.binaries_in(folder)))
            if not self.strip:
                deflater.start(binaries)
            packages = add_licences(folder, wheelzip.dist_info(folder), binaries, self.prefixes)
            for package in packages:
                print("Added the licence of {name} {version}: {licence}".format_map(package))
            if self.strip:
                _strip(folder, binaries)
        for file in filter(is_ignored, survey.binaries_in(folder) if self.ignored else ()):
            change = Change(kind=ChangeKind.FILE_IGNORED, path=str(file.relative_to(folder)), detail="")
            facts.setdefault("changes", []).append(change)
        of_builder = filterfalse(is_ignored, survey.binaries_in(folder, "x86_64") if MACHINE != "x86_64" else ())
        facts["foreign_binaries"] = [survey.describe_foreign(folder, binary) for binary in of_builder]
        described = survey.describe_binaries(folder, binaries)
        finished = wheelzip.pack(folder, name, Path(self.output), self.epoch, self.build_tag, deflater=deflater)
        print(f"Wrote {finished.name}")
        bundled = [str(binary.relative_to(folder)) for binary in binaries if binary.name not in own]
        names = {"filename": finished.name, "built_as": wheel.name, "bundled": bundled, "packages": packages}
        return names | facts | {"binaries": described} | survey.describe_files(folder)

    def _is_ignored(self, folder: Path, file: Path) -> bool:
        member = re.sub(r"^[^/]+\.data/(?:pure|plat)lib/", "", str(file.relative_to(folder)))
        return any(
            member == glob or fnmatchcase(member, glob) or member.startswith(f"{glob}/") for glob in self.ignored
        )


def _strip(folder: Path, binaries: Sequence[Path]) -> None:
    for binary in filterfalse(survey.has_only_debug_information, binaries):
        ran = subprocess.run(["strip", "--strip-all", binary], capture_output=True, text=True, errors="replace")
        print(ran.stderr, end="", flush=True)
        # It only warns when it breaks a program that the project has edited with patchelf.
        if ran.returncode or "not in segment" in ran.stderr:
            sys.exit(
                f"{binary.relative_to(folder)} cannot be stripped. Name it in repair.ignore, or unset repair.strip."
            )


def serve(kind: type[LinuxRepair]) -> None:
    gc.freeze()  # or each collection would visit all that is loaded, and a fork would copy it
    gc.enable()
    while not Path("/gate/go").exists():
        time.sleep(0.004)
    try:
        kind(**json.loads(Path("/gate/arguments").read_text())).finish_all()
    except wheelzip.BadWheelError as error:
        sys.exit(str(error))
    sys.stdout.flush()
    os._exit(0)  # the build need not wait while Python takes its modules apart


if __name__ == "__main__":
    gc.disable()  # loading makes little garbage
    with elf_shortcuts():
        load_auditwheel()
        serve(LinuxRepair)
