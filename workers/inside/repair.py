"""Makes a backend's wheel fit to publish: auditwheel, clean run paths, licences, and a normalised zip."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from wheelyard.workers.inside import wheelzip
from wheelyard.workers.inside.elf import is_native
from wheelyard.workers.inside.licences import add_licences


def binaries_in(folder: Path) -> list[Path]:
    def is_elf(path: Path) -> bool:
        with path.open("rb") as file:
            return is_native(file, path.stat().st_size)

    return [path for path in wheelzip.files_in(folder) if is_elf(path)]


def run_auditwheel(wheel: Path, scratch: Path, policy: str, epoch: int, library_path: str) -> Path:
    env = {**os.environ, "SOURCE_DATE_EPOCH": str(epoch), "AUDITWHEEL_LD_LIBRARY_PATH": library_path}
    # Its zip is unpacked again at once, so it need not be compressed.
    command = [sys.executable, "-s", "-m", "auditwheel", "repair", "-z", "0", "--plat", policy, "-w", str(scratch)]
    if status := subprocess.run([*command, wheel], env=env).returncode:
        sys.exit(status)
    return next(scratch.glob("*.whl"))


def keep_only_relative_run_paths(binary: Path) -> None:
    """The compiler and Python add paths under /opt, which mean nothing, or something else, on a user's machine."""
    shown = subprocess.run(["patchelf", "--print-rpath", binary], capture_output=True, text=True)
    paths = [path for path in shown.stdout.strip().split(":") if path] if shown.returncode == 0 else []
    kept = [path for path in paths if path.startswith(("$ORIGIN", "${ORIGIN}"))]
    if kept == paths:
        return
    dynamic = subprocess.run(["readelf", "--dynamic", binary], capture_output=True, check=True).stdout
    same_tag = [] if b"(RUNPATH)" in dynamic else ["--force-rpath"]
    # Setting it first blanks the old text, which removing alone would leave in the file.
    subprocess.run(["patchelf", *same_tag, "--set-rpath", ":".join(kept), binary], check=True)
    if not kept:
        subprocess.run(["patchelf", "--remove-rpath", binary], check=True)


def finish(
    wheels: str, output: str, epoch: int, build_tag: str | None, policy: str, library_path: str, prefixes: list[str]
) -> None:
    for wheel in sorted(Path(wheels).glob("*.whl")):
        scratch = Path(tempfile.mkdtemp())
        folder = scratch / "built"
        wheelzip.unpack(wheel, folder)
        if binaries_in(folder):
            wheel, folder = run_auditwheel(wheel, scratch, policy, epoch, library_path), scratch / "repaired"
            wheelzip.unpack(wheel, folder)
            binaries = binaries_in(folder)
            for binary in binaries:
                keep_only_relative_run_paths(binary)
            for line in add_licences(folder, wheelzip.dist_info(folder), binaries, prefixes):
                print(f"Added the licence of {line}")
        print(f"Wrote {wheelzip.pack(folder, wheel.name, Path(output), epoch, build_tag).name}")


if __name__ == "__main__":
    try:
        finish(**json.loads(sys.argv[1]))
    except wheelzip.BadWheelError as error:
        sys.exit(str(error))
