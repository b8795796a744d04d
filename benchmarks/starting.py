"""The first start: from nothing to the first wheel."""

import os
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median

from benchmarks.measuring import Row, free_port, say, service, timed
from benchmarks.ours import ROOT
from benchmarks.private_docker import empty_engine
from wheelyard.core.files import remove_tree

_RELEASE = "4b5a6cb"


def first_start(root: Path, _rounds: int) -> Iterator[Row]:
    """With bubblewrap, since an engine keeps its images whatever our cache holds."""

    def start(data: str) -> None:
        with service(root / data, cache=str(root / "cache"), sandbox="bubblewrap") as ours:
            ours.add_project("hello", ROOT / "examples/hello")
            ours.build("hello")

    yield Row(
        "The first start and wheel with an empty cache, beside a full one",
        timed(lambda: start("a")),
        timed(lambda: start("b")),
        None,
    )


def make_up(root: Path, rounds: int) -> Iterator[Row]:
    """Times the last commit, so uncommitted changes are not measured."""
    runs = [[seconds_to_first_wheel(root / "run", commit) for commit in ("HEAD", _RELEASE)] for _ in range(rounds)]
    ours, theirs = map(median, zip(*runs, strict=True))
    yield Row(f"`make up` to the first wheel, on Docker, from nothing, beside {_RELEASE}", ours, theirs, 0.6)


def seconds_to_first_wheel(folder: Path, commit: str) -> float:
    """In a fresh clone, with no cached package of any kind, and with an engine that has no images."""
    clone = folder / "clone"
    subprocess.run(["git", "clone", "--quiet", "--no-checkout", ROOT, clone], check=True)
    subprocess.run(["git", "-C", clone, "checkout", "--quiet", "--detach", commit], check=True)
    folders = {"WHEELYARD_DATA": "data", "WHEELYARD_CACHE": "cache", "PIP_CACHE_DIR": "pip", "UV_CACHE_DIR": "uv"}
    env = {name: value for name, value in os.environ.items() if not name.startswith(("MAKE", "MFLAGS", "VIRTUAL_ENV"))}
    env |= {name: str(folder / place) for name, place in folders.items()}
    with empty_engine(folder / "engine") as engine:
        os.sync()
        seconds = _run_until_built(clone, env | {"DOCKER_HOST": engine, "WHEELYARD_SANDBOX": "docker"})
    say(f"{commit}: {seconds:.1f} s")
    remove_tree(folder)
    return seconds


def _run_until_built(clone: Path, env: dict[str, str]) -> float:
    command, said, started = ["make", "up", f"ARGS=--port {free_port()}"], [], time.perf_counter()
    with subprocess.Popen(
        command, cwd=clone, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as process:
        assert process.stdout is not None
        try:
            for line in process.stdout:
                said.append(line)
                if line.startswith("hello for "):
                    if ": succeeded" in line:
                        return time.perf_counter() - started
                    break
        finally:
            process.terminate()
            process.communicate()
    raise RuntimeError(f"`make up` built no wheel:\n{''.join(said)}")
