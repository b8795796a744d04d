"""An Arm build, beside the x86-64 one and beside the same compile under qemu."""

import json
import shutil
from collections.abc import Iterator
from pathlib import Path
from statistics import geometric_mean, median

import httpx
import tomlkit

from benchmarks.building import UnpackedSource
from benchmarks.measuring import Row, Service, say, service, timed
from benchmarks.ours import SMALL
from wheelyard.core.platforms import LINUX_AARCH64, NATIVE
from wheelyard.core.records import Build, StepName
from wheelyard.workers.lock.reading import read_lock
from wheelyard.workers.runtime.paths import SCRIPT_FOLDER

# The one version that the channel has as a native, a cross and an Arm-hosted compiler.
_GCC = "15"
_ARM_HOSTED = f"/opt/wheelyard/{LINUX_AARCH64.libraries_layer}/bin/{LINUX_AARCH64.triplet}"


def _under_qemu(cross_built: Build) -> dict[str, object]:
    """Return a recipe in which Arm's own Python and GCC do the work, with the same requirements and job count."""
    lock = read_lock(httpx.get(cross_built.wheels[0].lock_url).content, "The lock").inputs
    hook = {"hook": "wheel", "backend": "setuptools.build_meta", "backend_path": [], "config_settings": {}}
    call = f"{SCRIPT_FOLDER}/any_python/call_backend.py '{json.dumps(hook | {'output': 'dist'})}'"
    return {
        "packages": [f"gxx_impl_linux-aarch64={_GCC}", f"sysroot_linux-aarch64={lock.recipe.glibc}"],
        "requires": [f"{pin.name}=={pin.version}" for pin in lock.requirements],
        "env": {"CC": f"{_ARM_HOSTED}-gcc", "CXX": f"{_ARM_HOSTED}-g++"},
        "command": f"PYTHONPATH=/env/lib/python{{python}}/site-packages $WHEELYARD_EMULATED_PYTHON {call}",
    }


def _build(ours: Service, source: UnpackedSource, project: str, platform: str) -> tuple[float, Build]:
    shutil.rmtree(ours.data / "compiler-caches", ignore_errors=True)
    source.change()
    builds: list[Build] = []
    seconds = timed(lambda: builds.extend(ours.build(project, platform=platform)))
    steps = ", ".join(f"{step.name} {step.seconds}" for step in builds[0].steps if step.seconds)
    say(f"{project} for {platform}: {seconds:.2f} s ({steps})")
    return seconds, builds[0]


def _times_of(root: Path, name: str, rounds: int) -> list[float]:
    """Return the whole x86-64 build's time, the whole Arm build's, and that of the compile alone under qemu."""
    source = UnpackedSource(root / f"{name}-source", name)
    recipe = {"gcc": _GCC, "test": {"command": f"python -c 'import {name}'"}}
    with service(root / name) as ours:
        ours.add_project(name, source.path, tomlkit.dumps(recipe))
        platforms = (NATIVE.name, LINUX_AARCH64.name)
        _, cross_built = [_build(ours, source, name, platform) for platform in platforms][-1]
        runs = [[_build(ours, source, name, platform)[0] for platform in platforms] for _ in range(rounds)]
        emulated_recipe = tomlkit.dumps(recipe | _under_qemu(cross_built))
    with service(root / f"{name}-emulated") as ours:
        ours.add_project(name, source.path, emulated_recipe)
        _, emulated = _build(ours, source, name, LINUX_AARCH64.name)
    [compiling] = (step for step in emulated.steps if step.name is StepName.BUILD)
    return [*map(median, zip(*runs, strict=True)), compiling.seconds or 0]


def _rows(name: str, native: float, cross: float, emulated: float) -> Iterator[Row]:
    yield Row(f"{name} for Arm, beside x86-64", cross, native, 1.5)
    yield Row(f"{name} for Arm, beside its compile under qemu", cross, emulated, 0.2)


def arm(root: Path, rounds: int) -> Iterator[Row]:
    times = []
    for name in SMALL:
        times.append(_times_of(root, name, rounds))
        yield from _rows(name, *times[-1])
    yield from _rows("Small projects", *map(geometric_mean, zip(*times, strict=True)))
