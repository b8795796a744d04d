"""What a cell of a grid spends before it compiles, once another cell has fetched its framework."""

import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from benchmarks.measuring import Row, Service, say, service
from benchmarks.ours import ROOT
from wheelyard.core.records import StepName

_AGAINST = "torch==2.10"
_FIRST, _OTHER_CUDA, _OTHER_PYTHON = ("3.12", "12.8"), ("3.12", "12.9"), ("3.13", "12.8")
_BEFORE_COMPILING = (StepName.FETCH, StepName.PREFLIGHT, StepName.LOCK)


def framework(root: Path, _rounds: int) -> Iterator[Row]:
    """The images are made beforehand, or the first cell would pay for them too."""
    settings = {"WHEELYARD_CACHE": str(root / "cache"), "WHEELYARD_DATA": str(root / "data")}
    for python, cuda in (_FIRST, _OTHER_CUDA, _OTHER_PYTHON):
        command = [sys.executable, "-m", "wheelyard", "image", "build", "--python", python, "--cuda", cuda]
        subprocess.run(command, env={**os.environ, **settings}, check=True, capture_output=True)
    with service(root / "data", cache=str(root / "cache")) as ours:
        ours.add_project("axpy", ROOT / "examples/torch-operator")
        first = _seconds_before_compiling(ours, *_FIRST)
        for what, cell, target in (("CUDA version", _OTHER_CUDA, 0.1), ("Python", _OTHER_PYTHON, None)):
            case = f"Before a cell for another {what} compiles, beside the first cell"
            yield Row(case, _seconds_before_compiling(ours, *cell), first, target)


def _seconds_before_compiling(ours: Service, python: str, cuda: str) -> float:
    request = {"project": "axpy", "python": python, "cuda": cuda, "against": [_AGAINST]}
    [queued] = ours.client.call("POST", "/builds", request)["builds"]
    steps = ours.wait(queued["id"]).steps
    say(f"Python {python}, CUDA {cuda}: " + ", ".join(f"{step.name} {step.seconds}" for step in steps if step.seconds))
    return sum(step.seconds or 0 for step in steps if step.name in _BEFORE_COMPILING)
