"""How busy two workers keep the cores while a long queue of small builds drains."""

import os
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from benchmarks.measuring import Row, Service, say, service, timed
from benchmarks.ours import ROOT

_BUILDS = 200
_START_SECONDS = 60


def _busy_seconds() -> float:
    """The whole machine's, so that it includes the engine and the containers."""
    user, nice, system, _idle, _waiting, interrupts, soft_interrupts = Path("/proc/stat").read_text().split()[1:8]
    return sum(map(int, (user, nice, system, interrupts, soft_interrupts))) / os.sysconf("SC_CLK_TCK")


def _repository(folder: Path) -> list[str]:
    """Make the example into a repository, and return its branches, each with another change to the C file."""
    shutil.copytree(ROOT / "examples/hello", folder)
    git = ["git", "-C", str(folder), "-c", "user.name=Benchmark", "-c", "user.email=benchmark@localhost"]
    subprocess.run([*git, "init", "--quiet", "--initial-branch=main"], check=True)
    branches = [f"change_{number}" for number in range(_BUILDS)]
    for branch in [*branches, "last"]:
        with (folder / "hello.c").open("a") as file:
            file.write(f"int {branch};\n")
        for arguments in (["add", "."], ["commit", "--quiet", f"--message={branch}"], ["branch", branch]):
            subprocess.run([*git, *arguments], check=True)
    return branches


@contextmanager
def _second_worker(ours: Service) -> Iterator[None]:
    env = {**os.environ, "WHEELYARD_DATA": str(ours.data), "WHEELYARD_SANDBOX": "docker"}
    command, deadline = [sys.executable, "-m", "wheelyard", "worker"], time.monotonic() + _START_SECONDS
    with (ours.data / "worker.log").open("w") as log, subprocess.Popen(command, env=env, stderr=log) as worker:
        try:
            while len(ours.client.call("GET", "/workers")["workers"]) < 2:
                if time.monotonic() > deadline:
                    raise RuntimeError(f"The second worker did not start; see {log.name}")
                time.sleep(0.2)
            yield
        finally:
            worker.terminate()


def throughput(root: Path, _rounds: int) -> Iterator[Row]:
    branches = _repository(root / "source")
    with service(root / "data") as ours, _second_worker(ours):
        ours.add_project("hello", root / "source")
        ours.build("hello")

        def build_all() -> None:
            queued = [build_id for branch in branches for build_id in ours.queue("hello", ref=branch)]
            builds = [ours.wait(build_id) for build_id in queued]
            if any(build.reused for build in builds) or len({build.worker for build in builds}) != 2:
                raise RuntimeError("The builds did not all compile, or not on two workers")

        before = _busy_seconds()
        seconds, busy = timed(build_all), _busy_seconds() - before
    say(f"{_BUILDS} builds: {seconds:.1f} s, and {busy:.1f} s of CPU time")
    case = f"{_BUILDS} small builds on two workers, beside their CPU time over the cores"
    yield Row(case, seconds, busy / (os.cpu_count() or 1), 1.15)
