"""Makes a virtual environment from a folder of wheels."""

import json
import os
import subprocess
import sys
from pathlib import Path


def run(*command: str | Path) -> None:
    if status := subprocess.run(command).returncode:
        sys.exit(status)


def make_environment(python: str, folder: str, wheels: str, time: int) -> None:
    own_python = Path(folder, "bin/python")
    run(python, "-m", "venv", "--without-pip", folder)
    if files := sorted(Path(wheels).glob("*.whl")):
        runner = next(Path(python).parent.parent.glob("lib/python*/site-packages/pip/__pip-runner__.py"))
        run(own_python, runner, "install", "--quiet", "--no-deps", "--no-compile", "--no-cache-dir", *files)
    # Bytecode records its source's time, and the worker gives every file this one.
    for source in Path(folder, "lib").rglob("*.py"):
        os.utime(source, (time, time))
    # Some packages ship files that do not compile, such as templates; that is no failure.
    subprocess.run([own_python, "-W", "ignore", "-m", "compileall", "-qq", "-j0", Path(folder, "lib")])


if __name__ == "__main__":
    make_environment(**json.loads(sys.argv[1]))
