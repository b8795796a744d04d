"""Makes a built wheel fit to publish: true tags, auditwheel, clean run paths, licences, and a normalised zip."""

import json
import os
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from wheelyard.workers.inside import retag, survey, wheelzip
from wheelyard.workers.inside.licences import add_licences


def patchelf(*arguments: str | Path) -> list[str]:
    """A static program has nothing to show, and patchelf takes that for an error."""
    return subprocess.run(["patchelf", *arguments], capture_output=True, text=True).stdout.splitlines()


def set_run_paths(binary: Path, added: list[str]) -> None:
    """The compiler and Python add paths under /opt, which mean nothing, or something else, on a user's machine."""
    paths = [path for line in patchelf("--print-rpath", binary) for path in line.split(":") if path]
    kept = list(dict.fromkeys([*(path for path in paths if path.startswith(("$ORIGIN", "${ORIGIN}"))), *added]))
    if kept == paths:
        return
    dynamic = subprocess.run(["readelf", "--dynamic", binary], capture_output=True, check=True).stdout
    same_tag = [] if b"(RUNPATH)" in dynamic else ["--force-rpath"]
    # Setting it first blanks the old text, which removing alone would leave in the file.
    subprocess.run(["patchelf", *same_tag, "--set-rpath", ":".join(kept), binary], check=True)
    if not kept:
        subprocess.run(["patchelf", "--remove-rpath", binary], check=True)


@dataclass(frozen=True)
class Repair:
    wheels: str
    output: str
    epoch: int
    build_tag: str | None
    python_tag: str
    abi: str
    policy: str
    library_path: str
    # Globs of the libraries to leave out, and for some, where a package on the user's machine may have them.
    excluded: dict[str, str | None]
    prefixes: list[str]

    def finish_all(self) -> None:
        surveys = [self._finish(wheel) for wheel in sorted(Path(self.wheels).glob("*.whl"))]
        Path(self.output, "survey.json").write_text(json.dumps(surveys))

    def _finish(self, wheel: Path) -> dict[str, Any]:
        scratch = Path(tempfile.mkdtemp())
        folder, name, own = scratch / "built", wheel.name, set()
        wheelzip.unpack(wheel, folder)
        if binaries := survey.binaries_in(folder):
            own = {binary.name for binary in binaries}
            repaired = self._run_auditwheel(self._retagged(wheel, folder, binaries, scratch), scratch / "audited")
            folder, name = scratch / "repaired", repaired.name
            wheelzip.unpack(repaired, folder)
            binaries = survey.binaries_in(folder)
            for binary in binaries:
                set_run_paths(binary, self._paths_to_packages(folder, binary))
            for line in add_licences(folder, wheelzip.dist_info(folder), binaries, self.prefixes):
                print(f"Added the licence of {line}")
        finished = wheelzip.pack(folder, name, Path(self.output), self.epoch, self.build_tag)
        print(f"Wrote {finished.name}")
        bundled = [str(binary.relative_to(folder)) for binary in binaries if binary.name not in own]
        names = {"filename": finished.name, "built_as": wheel.name, "bundled": bundled}
        return names | survey.describe_wheel(folder, binaries)

    def _retagged(self, wheel: Path, folder: Path, binaries: list[Path], scratch: Path) -> Path:
        name = retag.true_name(wheel.name, binaries, self.python_tag, self.abi)
        if retag.make_platform_specific(folder, name) or name != wheel.name:
            return wheelzip.pack(folder, name, scratch, self.epoch, None, compress=False)
        return wheel

    def _run_auditwheel(self, wheel: Path, folder: Path) -> Path:
        env = {**os.environ, "SOURCE_DATE_EPOCH": str(self.epoch), "AUDITWHEEL_LD_LIBRARY_PATH": self.library_path}
        # Its zip is unpacked again at once, so it need not be compressed.
        auditwheel = [sys.executable, "-s", "-m", "auditwheel"]
        command = [*auditwheel, "repair", "-z", "0", "--plat", self.policy, "-w", str(folder)]
        excludes = [f"--exclude={glob}" for glob in self.excluded]
        if status := subprocess.run([*command, *excludes, wheel], env=env).returncode:
            subprocess.run([*auditwheel, "show", wheel], env=env)  # its refusal names no library
            sys.exit(status)
        return next(folder.glob("*.whl"))

    def _paths_to_packages(self, folder: Path, binary: Path) -> list[str]:
        return [
            f"$ORIGIN/{os.path.relpath(folder / place, binary.parent)}"
            for library in patchelf("--print-needed", binary)
            for glob, place in self.excluded.items()
            if place and fnmatchcase(library, glob)
        ]


if __name__ == "__main__":
    try:
        Repair(**json.loads(sys.argv[1])).finish_all()
    except wheelzip.BadWheelError as error:
        sys.exit(str(error))
