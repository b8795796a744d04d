"""What all the speed benchmarks share: a running service, a stopwatch, and a row of the table."""

import os
import socket
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest import mock

import httpx

from wheelyard.client.api import Client
from wheelyard.core.records import Build, Status

TOKEN = "benchmark-token"


@dataclass(frozen=True)
class Row:
    case: str
    ours: float
    theirs: float
    target: float | None
    unit: str = "s"

    @property
    def ratio(self) -> float:
        return self.ours / self.theirs

    @property
    def rounded_ratio(self) -> str:
        return f"{self.ratio:.{3 if self.ratio < 0.1 else 2}f}"

    @property
    def is_missed(self) -> bool:
        return self.target is not None and self.ratio > self.target

    def __str__(self) -> str:
        target = "" if self.target is None else f"{self.target:g}" + ", missed" * self.is_missed
        figures = f"{self.ours:.3g} {self.unit} | {self.theirs:.3g} {self.unit} | {self.rounded_ratio}"
        return f"| {self.case} | {figures} | {target} |"


def timed(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


@contextmanager
def counting_stat_calls() -> Iterator[Counter[str]]:
    calls, stat = Counter[str](), os.stat

    def counted(*arguments: Any, **options: Any) -> os.stat_result:
        calls["stat"] += 1
        return stat(*arguments, **options)

    with mock.patch("os.stat", counted):
        yield calls


def say(text: str) -> None:
    print(f"  {text}", file=sys.stderr, flush=True)


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


@contextmanager
def serving(command: list[Any], url: str, log: Path, env: dict[str, str] | None = None) -> Iterator[int]:
    """Runs a server until the block ends, and gives its process id once `url` answers."""
    with log.open("w") as file:
        process = subprocess.Popen(list(map(str, command)), env=env, stdout=file, stderr=file)
    try:
        while process.poll() is None:
            with suppress(httpx.TransportError):
                httpx.get(url, timeout=600)
                break
            time.sleep(0.1)
        else:
            raise RuntimeError(f"{command[0]} did not start; see {log}")
        yield process.pid
    finally:
        process.terminate()
        process.wait()


class Service:
    def __init__(self, url: str, data: Path, pid: int) -> None:
        self.url = url
        self.data = data
        self.pid = pid
        self.client = Client(url, TOKEN, patience_seconds=0, warn=say)
        self._http = httpx.Client(timeout=None)

    def add_project(self, name: str, source: Path | str, recipe: str | None = None) -> None:
        # A verification in the background would share the cores with what is measured next.
        self.client.call("POST", "/projects", {"name": name, "source": str(source), "recipe": recipe, "verify": "none"})

    def queue(self, project: str, pythons: tuple[str, ...] = ("3.12",), **fields: object) -> list[int]:
        queued = self.client.call("POST", "/builds", {"project": project, "python": pythons, **fields})
        return [build["id"] for build in queued["builds"]]

    def wait(self, build_id: int) -> Build:
        """By its events, without its log."""
        events = self._http.get(f"{self.url}/api/v1/builds/{build_id}/events?after=2000000000").text
        last = events.rstrip().rpartition("\n")[2]
        if (build := Build.model_validate_json(last.removeprefix("data: "))).status is not Status.SUCCEEDED:
            raise RuntimeError(f"{self.url}/builds/{build_id} failed: {build.diagnosis}")
        return build

    def build(self, project: str, pythons: tuple[str, ...] = ("3.12",), **fields: object) -> list[Build]:
        return [self.wait(build_id) for build_id in self.queue(project, pythons, **fields)]


@contextmanager
def service(data: Path, command: str = "up", **settings: str) -> Iterator[Service]:
    data.mkdir(parents=True, exist_ok=True)
    url = f"http://127.0.0.1:{(port := free_port())}"
    ours = {"data": str(data), "admin_token": TOKEN, "sandbox": "docker", **settings}
    env = {**os.environ, **{f"WHEELYARD_{name.upper()}": value for name, value in ours.items()}}
    argv = [sys.executable, "-m", "wheelyard", command, "--port", port]
    with serving(argv, f"{url}/healthz", data / "service.log", env) as pid:
        yield Service(url, data, pid)
