"""Makes the development environment from the hashed requirements, with nothing but Python installed."""

import compileall
import importlib.util
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent


def pip_for(folder: Path) -> list[str]:
    """Debian's Python comes without ensurepip; the system's own pip can then fill the environment."""
    python = str(folder / "bin/python")
    if importlib.util.find_spec("ensurepip"):
        venv.create(folder, with_pip=True, symlinks=True)
        return [python, "-m", "pip"]
    if importlib.util.find_spec("pip"):
        venv.create(folder, symlinks=True)
        return [sys.executable, "-m", "pip", "--python", python]
    sys.exit(f"{sys.executable} was installed without pip. On Debian or Ubuntu: apt install python3-venv")


def main() -> None:
    if sys.version_info[:2] < (3, 11):
        sys.exit("Wheelyard needs Python 3.11 or newer. Name one, as in: make up PYTHON=python3.12")
    print("Installing Wheelyard and its dependencies", flush=True)
    install = [*pip_for(Path(sys.argv[1])), "install", "--quiet", "--disable-pip-version-check", "--no-compile"]
    for arguments in (
        ["--require-hashes", "-r", str(ROOT / "requirements/dev.txt")],
        ["--no-deps", "--no-build-isolation", "--editable", str(ROOT)],
    ):
        if subprocess.run([*install, *arguments]).returncode != 0:
            sys.exit("pip failed; its message is above.")
    # pip would use one core for this.
    compileall.compile_dir(Path(sys.argv[1], "lib"), quiet=2, workers=0)


if __name__ == "__main__":
    main()
