"""Solves `specs.toml` again and rewrites the locks."""

import json
import tomllib
from collections.abc import Iterator
from pathlib import Path

from wheelyard.core.files import write_atomically
from wheelyard.core.targets import PYTHONS
from wheelyard.images import conda
from wheelyard.images.layers import Layer, Role

SPECS = Path(__file__).parent / "specs.toml"


def layer_specs() -> Iterator[tuple[str, Role, list[str], str]]:
    """The name, role, packages and glibc version of each layer."""
    for key, spec in tomllib.loads(SPECS.read_text()).items():
        role = Role(key)
        if role is Role.PYTHON:
            for version in PYTHONS:
                packages = [package.format(version=version) for package in spec["packages"]]
                yield f"python-{version}", role, packages, spec["glibc"]
        else:
            yield key, role, spec["packages"], spec["glibc"]


def refresh_locks(folder: Path, channel: str, repodata_cache: Path) -> Iterator[tuple[Layer, bool]]:
    """Yield each layer, and whether its lock changed."""
    for name, role, packages, glibc in layer_specs():
        layer = Layer(name=name, role=role, packages=conda.solve(packages, glibc, channel, repodata_cache))
        path = folder / f"{name}.json"
        text = _one_line_per_package(layer)
        changed = not path.exists() or path.read_text() != text
        write_atomically(path, text)
        yield layer, changed


def _one_line_per_package(layer: Layer) -> str:
    lines = ",\n".join(f"  {json.dumps(package.model_dump())}" for package in layer.packages)
    return f'{{"name": "{layer.name}", "role": "{layer.role}", "packages": [\n{lines}\n]}}\n'
