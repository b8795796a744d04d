"""Solves `specs.toml` again and rewrites the locks."""

import itertools
import json
import tomllib
from collections.abc import Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from wheelyard.core.files import write_atomically
from wheelyard.core.targets import PYTHONS
from wheelyard.core.toolchains import CUDAS, GCCS, GLIBCS
from wheelyard.images import conda
from wheelyard.images.layers import Layer, Role

SPECS = Path(__file__).parent / "specs.toml"

_CHOICES = {"python": PYTHONS, "gcc": GCCS, "glibc": GLIBCS, "cuda": tuple(CUDAS)}


@dataclass(frozen=True)
class LayerSpec:
    name: str
    role: Role
    glibc: str
    packages: list[str]
    # Taken whatever they say that they depend on.
    forced: list[str]


def layer_specs() -> Iterator[LayerSpec]:
    for role, table in tomllib.loads(SPECS.read_text()).items():
        pattern = table.get("name", role)
        choices = {key: values for key, values in _CHOICES.items() if f"{{{key}}}" in pattern}
        for values in itertools.product(*choices.values()):
            chosen = dict(zip(choices, values, strict=True))
            name = pattern.format(**chosen)
            spec = table | table.get("only", {}).get(name, {})
            packages = [package.format(**chosen) for package in spec["packages"]]
            yield LayerSpec(name, Role(role), spec["glibc"].format(**chosen), packages, spec.get("forced", []))


def refresh_locks(folder: Path, names: str, solver: conda.Solver) -> Iterator[tuple[Layer, bool]]:
    """Yield each layer whose name matches the glob, and whether its lock changed."""
    for spec in layer_specs():
        if not fnmatchcase(spec.name, names):
            continue
        packages = solver.solve(spec.packages, spec.glibc).packages
        for forced in spec.forced:
            name = conda.name_in(forced)
            packages[name] = solver.solve([forced], spec.glibc).packages[name]
        layer = Layer.of(spec.name, spec.role, packages.values())
        path = folder / f"{spec.name}.json"
        text = _one_line_per_package(layer)
        changed = not path.exists() or path.read_text() != text
        write_atomically(path, text)
        yield layer, changed


def _one_line_per_package(layer: Layer) -> str:
    lines = ",\n".join(f"  {json.dumps(package.model_dump())}" for package in layer.packages)
    return f'{{"name": "{layer.name}", "role": "{layer.role}", "packages": [\n{lines}\n]}}\n'
