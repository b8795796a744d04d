"""Makes an environment from the hashed requirements, with nothing but Python installed."""

import argparse
import compileall
import importlib.metadata
import importlib.util
import re
import subprocess
import sys
import tempfile
import venv
from contextlib import suppress
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
REQUIREMENTS = ROOT / "requirements"
INSTALL = ["install", "--quiet", "--disable-pip-version-check", "--no-compile"]
WHEELYARD = ["--no-deps", "--no-build-isolation", "--editable", str(ROOT)]


def pip_for(folder: Path) -> list[str]:
    """Create the environment and return a pip command for it.

    The system's pip is the first choice: ensurepip takes seconds, and Debian's Python lacks it.
    """
    python = str(folder / "bin/python")
    with suppress(importlib.metadata.PackageNotFoundError):
        if int(importlib.metadata.version("pip").partition(".")[0]) >= 23:
            venv.create(folder, symlinks=True)
            return [sys.executable, "-m", "pip", "--python", python]
    if importlib.util.find_spec("ensurepip"):
        venv.create(folder, with_pip=True, symlinks=True)
        return [python, "-m", "pip"]
    sys.exit(f"{sys.executable} was installed without pip. On Debian or Ubuntu: apt install python3-venv")


def installed_with_uv(pip: list[str], folder: Path, steps: list[list[str]]) -> bool:
    """Try to install with uv, and return whether that worked.

    uv is ten times as fast, but is skipped if pip has an index or a proxy configured, which uv would ignore.
    """
    [pin] = re.findall(r"(?m)^uv==(?:.*\\\n)*.*", (REQUIREMENTS / "runtime.txt").read_text())
    with tempfile.TemporaryDirectory() as scratch:
        (alone := Path(scratch, "uv.txt")).write_text(pin)
        get_uv = [*pip, *INSTALL, "--require-hashes", "-r", str(alone)]
        with subprocess.Popen(get_uv, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as getting:
            configured = subprocess.run([*pip, "config", "list"], capture_output=True, text=True)
    if getting.returncode or configured.returncode or re.search(r"(?m)^[^=]*(?:index|proxy)", configured.stdout):
        return False
    uv = [str(folder / "bin/uv"), "pip", "install", "--quiet", "--no-config", "--python", str(folder)]
    return all(subprocess.run([*uv, *arguments], capture_output=True).returncode == 0 for arguments in steps)


def main() -> None:
    if sys.version_info[:2] < (3, 11):
        sys.exit("Wheelyard needs Python 3.11 or newer. Name one, as in: make up PYTHON=python3.12")
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only-to-run", action="store_true", help="Leave out the development tools and the bytecode.")
    options = parser.parse_args()
    print("Installing Wheelyard and its dependencies", flush=True)
    pip = pip_for(folder := options.folder.absolute())
    files = ("runtime.txt", "editable.txt") if options.only_to_run else ("dev.txt",)
    steps = [["--require-hashes", *(f"--requirement={REQUIREMENTS / name}" for name in files)], WHEELYARD]
    for arguments in [] if installed_with_uv(pip, folder, steps) else steps:
        if subprocess.run([*pip, *INSTALL, *arguments]).returncode != 0:
            sys.exit("pip failed; its message is above.")
    # The service imports few of the modules, and compiles those as it starts.
    if not options.only_to_run:
        compileall.compile_dir(folder / "lib", quiet=2, workers=0)  # on all cores; pip would use only one


if __name__ == "__main__":
    main()
