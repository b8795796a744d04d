"""The ways to turn packages into layers. A lock names the one that each of its layers was made with."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from wheelyard.images.conda import UnpackedPackage
from wheelyard.images.gcc_runtimes import link_statically, share_the_systems
from wheelyard.images.layers import Image, Layer, LayerRole
from wheelyard.images.skeleton import write_skeleton
from wheelyard.images.tailoring import rename_needed_linker_names, tailor


@dataclass(frozen=True)
class Assembly:
    tailor: Callable[[Layer, Path, list[UnpackedPackage]], None]
    write_skeleton: Callable[[Image, Mapping[LayerRole, Path], Path], None]


def _tailor_3(layer: Layer, folder: Path, packages: list[UnpackedPackage]) -> None:
    tailor(layer, folder, packages, share_the_systems)
    if layer.kind is LayerRole.PYTHON:
        rename_needed_linker_names(folder)


# Never change the files that an entry gives: add an entry, and in `layers.py` raise `CURRENT_ASSEMBLY` and give it to
# the roles whose files change.
ASSEMBLIES = {
    2: Assembly(partial(tailor, arrange_runtimes=link_statically), write_skeleton),
    3: Assembly(_tailor_3, write_skeleton),
}
