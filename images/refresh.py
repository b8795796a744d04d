"""Solves `specs.toml` again and rewrites the locks."""

import itertools
import json
import tomllib
from collections.abc import Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from wheelyard.core.files import write_atomically
from wheelyard.core.platforms import SPECS as PLATFORM_SPECS
from wheelyard.core.progress import Progress
from wheelyard.core.toolchains import CUDAS, GCCS, GLIBCS
from wheelyard.images import conda, debian
from wheelyard.images.layers import Layer, LayerRole, Package, platform_of_layer
from wheelyard.images.shipped import record_shipped

SPECS = Path(__file__).parent / "specs.toml"

_CHOICES = {
    **{spec.python_layer: spec.pythons for spec in PLATFORM_SPECS.values()},
    **{spec.stand_ins["compiler"]: spec.emulation.gccs for spec in PLATFORM_SPECS.values() if spec.emulation},
    "gcc": GCCS,
    "glibc": GLIBCS,
    "cuda": tuple(CUDAS),
}


@dataclass(frozen=True)
class LayerSpec:
    name: str
    role: LayerRole
    glibc: str
    packages: list[str]
    # Added even if their declared dependencies conflict with the other packages.
    forced: list[str]
    # If any are named, the others of the solution are left out.
    kept: list[str]
    # The release of Debian that has the packages, if they are not conda-forge's.
    debian: str | None


def layer_specs() -> Iterator[LayerSpec]:
    for title, table in tomllib.loads(SPECS.read_text()).items():
        pattern, role = table.get("name", title), LayerRole(table.get("role", title))
        choices = {key: values for key, values in _CHOICES.items() if f"{{{key}}}" in pattern}
        for values in itertools.product(*choices.values()):
            chosen = dict(zip(choices, values, strict=True))
            name = pattern.format(**chosen)
            spec = table | table.get("only", {}).get(name, {})
            packages = [package.format(**chosen) for package in spec["packages"]]
            glibc = spec.get("glibc", "").format(**chosen)
            forced, kept = spec.get("forced", []), spec.get("kept", [])
            yield LayerSpec(name, role, glibc, packages, forced, kept, spec.get("debian"))


def refresh_locks(
    folder: Path, names: str, solver: conda.Solver, mirror: debian.DebianMirror, progress: Progress
) -> Iterator[tuple[Layer, bool]]:
    """Yield each layer whose name matches the glob, and whether its lock changed."""
    for spec in layer_specs():
        if not fnmatchcase(spec.name, names):
            continue
        packages = mirror.packages(spec.debian, spec.packages, progress) if spec.debian else _solve(spec, solver)
        layer = Layer.of(spec.name, spec.role, packages)
        path = folder / f"{spec.name}.json"
        text = _one_line_per_package(layer)
        changed = not path.exists() or path.read_text() != text
        record_shipped(layer, folder)
        write_atomically(path, text)
        yield layer, changed


def _solve(spec: LayerSpec, solver: conda.Solver) -> list[Package]:
    packages = solver.solve(spec.packages, spec.glibc, platform=platform_of_layer(spec.role)).packages
    for forced in spec.forced:
        name = conda.name_in(forced)
        packages[name] = solver.solve([forced], spec.glibc).packages[name]
    return [packages[name] for name in spec.kept or packages]


def _one_line_per_package(layer: Layer) -> str:
    lines = ",\n".join(f"  {json.dumps(package.model_dump())}" for package in layer.packages)
    return f'{{"name": "{layer.name}", "role": "{layer.role}", "packages": [\n{lines}\n]}}\n'
