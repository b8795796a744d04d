"""The ways of building that a lock can ask for.

Add a revision when the same inputs would give other bytes: after a change to the scripts, paths or flags in the
sandbox. Give `Revision` a field for the change, and keep the old value in the earlier entries. `tests/locks` has locks
of each released revision, which must still give their wheels.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from wheelyard.images.layers import LayerRole

_SCRIPTS = Path(__file__).parents[1] / "inside"


@dataclass(frozen=True)
class Revision:
    # Copied over each other, in order, to make the sandbox's scripts. When a script's output has to change, the
    # earlier revisions get a second folder with the old script.
    script_folders: tuple[Path, ...]
    # The layers that every lock has, those that an image of the user's own replaces, and each platform's.
    required_layers: frozenset[LayerRole]
    system_layers: frozenset[LayerRole]
    platform_layers: Mapping[str, frozenset[LayerRole]]


_REVISION_2 = Revision(
    script_folders=(_SCRIPTS, _SCRIPTS / "revision_2"),
    required_layers=frozenset({LayerRole.SHELL, LayerRole.TOOLS, LayerRole.HELPERS, LayerRole.PYTHON}),
    system_layers=frozenset({LayerRole.SYSTEM, LayerRole.LIBRARIES, LayerRole.COMPILER}),
    platform_layers={"win_amd64": frozenset({LayerRole.MINGW, LayerRole.WINDOWS_PYTHON})},
)
REVISIONS = {
    2: _REVISION_2,
    # A build finds the same programs with and without a compiler cache, and GCC's libraries get both licence texts.
    # The linker finds the libraries of libraries, and the repair links binaries by where they are installed.
    # A large file is compressed in blocks.
    3: replace(_REVISION_2, script_folders=(_SCRIPTS,)),
}
CURRENT_REVISION = max(REVISIONS)
# The layers that a lock of any revision may have too, beside its platform's libraries. This only grows.
OPTIONAL_LAYERS = (LayerRole.CUDA, LayerRole.RUST, LayerRole.NEWER_RUNTIME, LayerRole.PACKAGES, LayerRole.PROXY)
