"""Builds an application's requirements from source, beside fromager. Each time is saved, and not taken again."""

import argparse
import json
import os
import shutil
import subprocess
import sys
from collections.abc import Callable, Mapping
from pathlib import Path

from benchmarks.measuring import Row, say, timed
from benchmarks.ours import ROOT
from benchmarks.peer import PROGRAMS
from wheelyard.core.files import remove_tree, write_atomically
from wheelyard.core.settings import load_settings

_APPLICATION = ROOT / "examples/application"
_PIN, _OTHER_PIN = "zope-interface==8.7", "zope-interface==8.6"
# fromager builds for the Python that runs it.
_PYTHON = "{}.{}".format(*sys.version_info)


def with_wheelyard(folder: Path) -> None:
    """The toolchains are there already, as fromager's are. Every Python package and crate is downloaded."""
    (cache := folder / "cache").mkdir(exist_ok=True)
    for name in ("layers", "images"):
        if (usual := load_settings().cache / name).exists() and not (cache / name).exists():
            (cache / name).symlink_to(usual)
    command = [sys.executable, "-m", "wheelyard", "wheelhouse", "requirements.txt", "--from-source=all"]
    settings = {"WHEELYARD_DATA": str(folder / "data"), "WHEELYARD_CACHE": str(cache)}
    _run([*command, f"--python={_PYTHON}"], folder, settings)


def with_fromager(folder: Path) -> None:
    """Its parallel mode, with this machine's compilers. It keeps its wheels, and builds only those that it lacks."""
    lines = (folder / "requirements.txt").read_text().splitlines(keepends=True)
    (folder / "top-level.txt").write_text("".join(line for line in lines if not line.startswith("-c")))
    # It resolves each dependency by itself, so the pins must also be constraints. Builds need another setuptools.
    pins = (line for line in lines if not line.startswith(("-c", "setuptools=")))
    (folder / "pins.txt").write_text((folder / "constraints.txt").read_text() + "".join(pins))
    command = [str(PROGRAMS / "fromager"), "--constraints-file=pins.txt", "bootstrap-parallel", "-r", "top-level.txt"]
    caches = {"CARGO_HOME": str(folder / "cargo"), "XDG_CACHE_HOME": str(folder / "cache")}
    _run(command, folder, caches | {"PATH": f"{PROGRAMS}{os.pathsep}{os.environ['PATH']}"})


def _run(command: list[str], folder: Path, variables: Mapping[str, str]) -> None:
    with (folder / "log").open("a") as log:
        if subprocess.run(command, cwd=folder, env={**os.environ, **variables}, stdout=log, stderr=log).returncode:
            raise SystemExit(f"{folder.name} failed; see {log.name}")


def times_of(tool: Callable[[Path], None], folder: Path) -> list[float]:
    """Return its time from empty, and after one pin has changed."""
    saved = folder.with_suffix(".json")
    if not saved.exists():
        remove_tree(folder)
        shutil.copytree(_APPLICATION, folder)
        times = [timed(lambda: tool(folder))]
        say(f"{folder.name}, from empty: {times[0]:.1f} s")
        (listed := folder / "requirements.txt").write_text(listed.read_text().replace(_PIN, _OTHER_PIN))
        write_atomically(saved, json.dumps([*times, timed(lambda: tool(folder))]))
    return list(map(float, json.loads(saved.read_text())))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--folder", type=Path, default=ROOT / "dist/wheelhouse-benchmark", help="For the work and times."
    )
    folder = parser.parse_args().folder.absolute()
    ours, theirs = times_of(with_wheelyard, folder / "wheelyard"), times_of(with_fromager, folder / "fromager")
    print("| Case | Wheelyard | fromager | Ratio | Target |\n|---|--:|--:|--:|---|")
    print(Row("From empty", ours[0], theirs[0], 0.7))
    print(Row("After one pin changes", ours[1], theirs[1], 0.1))


if __name__ == "__main__":
    main()
