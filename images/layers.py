"""Describes layers and images: which packages they hold, and at which paths. `store.py` makes their files."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import StrEnum, auto
from functools import cache, cached_property
from pathlib import Path, PurePosixPath
from typing import Annotated, Self

from pydantic import BaseModel, Field, StrictInt, StringConstraints

from wheelyard.core.files import digest_of
from wheelyard.core.platforms import NATIVE, SPECS, PlatformSpec
from wheelyard.core.targets import Target
from wheelyard.core.toolchains import DEFAULT_GLIBC

LOCKS = Path(__file__).parent / "locks"

# Keys of `assembly.ASSEMBLIES`: the version of a stored layer that states none, and the newest version.
FIRST_ASSEMBLY = 2
CURRENT_ASSEMBLY = 3

# The time of every file in an image. Bytecode records it, so it must not vary.
FILE_TIME = 1_700_000_000

TRIPLET = NATIVE.triplet
BASH = "/opt/wheelyard/shell/bin/bash"
# The folder in the CUDA layer with stubs of the driver's libraries, under the names that the loader looks for.
DRIVER_STUBS = "driver-stubs"
# The CUDA layer's nvcc runs this wrapper instead, if the build has written one.
NVCC_WRAPPER = "/tmp/wheelyard/nvcc"

Sha256 = Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{64}$")]
_Name = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9_][A-Za-z0-9_.+!=~-]*$")]


class LayerRole(StrEnum):
    """An image's layers stack in this order. Shared layers come first, so another Python adds only its own."""

    SYSTEM = auto()
    LIBRARIES = auto()
    SHELL = auto()
    TOOLS = auto()
    HELPERS = auto()
    PROXY = auto()
    COMPILER = auto()
    MINGW = auto()
    CUDA = auto()
    RUST = auto()
    NEWER_RUNTIME = auto()
    PACKAGES = auto()
    WINDOWS_PACKAGES = auto()
    WINE = auto()
    PYTHON = auto()
    WINDOWS_PYTHON = auto()
    CLOCK = auto()
    REDIS = auto()
    BUBBLEWRAP = auto()


# The version for a new layer, where it is not the first. Other layers keep their digest, and so their folder.
_NEW_LAYERS_ASSEMBLY = dict.fromkeys(
    (LayerRole.CLOCK, LayerRole.COMPILER, LayerRole.NEWER_RUNTIME, LayerRole.PACKAGES), CURRENT_ASSEMBLY
)
# Assembling one of these layers runs one of its programs on the host.
RUN_ON_THE_HOST = (LayerRole.SYSTEM, LayerRole.HELPERS, LayerRole.PYTHON)
PYTHON_ROLES = tuple(LayerRole(spec.python_layer) for spec in SPECS.values())


def platform_of_layer(role: LayerRole) -> PlatformSpec:
    """Return the platform that the layer's packages were built for."""
    return next((spec for spec in SPECS.values() if role in (spec.python_layer, spec.libraries_layer)), NATIVE)


class Package(BaseModel, frozen=True, extra="forbid"):
    name: _Name
    version: _Name
    subdir: _Name
    filename: _Name
    sha256: Sha256
    size: int


class Layer(BaseModel, frozen=True, extra="forbid"):
    """One set of packages. Each has a prefix of its own, so any layers can be stacked without overlap."""

    name: _Name
    role: LayerRole
    packages: tuple[Package, ...]
    assembly: StrictInt = Field(default=FIRST_ASSEMBLY, exclude_if=lambda assembly: assembly == FIRST_ASSEMBLY)

    @classmethod
    def of(cls, name: str, role: LayerRole, packages: Iterable[Package]) -> Self:
        by_name = tuple(sorted(packages, key=lambda package: package.name))
        return cls(name=name, role=role, packages=by_name, assembly=_NEW_LAYERS_ASSEMBLY.get(role, FIRST_ASSEMBLY))

    @cached_property
    def digest(self) -> str:
        return digest_of([self.assembly, self.name, self.role, [package.sha256 for package in self.packages]])

    @property
    def prefix(self) -> PurePosixPath:
        if self.role is LayerRole.PYTHON:
            target = Target(self.name.removeprefix("python-"))
            return PurePosixPath("/opt/python", f"{target.python_tag}-{target.abi}")
        return PurePosixPath("/opt/wheelyard", self.role)

    def version_of(self, package_name: str) -> str:
        return next(package.version for package in self.packages if package.name == package_name)


class OwnImage(BaseModel, frozen=True, extra="forbid"):
    """A user's Docker image that a recipe names, pinned by the digest of its configuration."""

    name: str
    id: str
    # What this engine calls the image, if not `id`, and the digests by which other engines may know it.
    id_in_engine: str | None = Field(default=None, exclude=True)
    other_ids: frozenset[str] = Field(default=frozenset(), exclude=True)
    # Kept out of locks, which are public: people leave secrets in images.
    env: dict[str, str] = Field(default={}, exclude=True)


@dataclass(frozen=True)
class Image:
    kind: str
    layers: tuple[Layer, ...]
    # The user's own image, if any. The layers are then mounted into it.
    base: OwnImage | None = None

    @property
    def digest(self) -> str:
        return digest_of([*(layer.digest for layer in self.layers), *([self.base.id] if self.base else [])])

    @property
    def assembly(self) -> int:
        return max(layer.assembly for layer in self.layers)

    @property
    def tag(self) -> str:
        if self.base:
            return self.base.id
        layer = [layer for layer in self.layers if layer.role in PYTHON_ROLES][-1]
        python = layer.prefix.name if layer.role is LayerRole.PYTHON else layer.name
        return f"wheelyard/{self.kind}:{python}-{self.digest[:16]}"

    @property
    def python(self) -> PurePosixPath:
        return self.layer(LayerRole.PYTHON).prefix / "bin/python"

    @property
    def path(self) -> str:
        if self.base is None:
            return f"{self.python.parent}:/usr/bin" if self.find(LayerRole.PYTHON) else "/usr/bin"
        # Our tools come last, so they are used only where the user's image lacks one.
        ahead = [f"{layer.prefix}/bin" for role in (LayerRole.PYTHON, LayerRole.PACKAGES) if (layer := self.find(role))]
        behind = [f"{self.layer(role).prefix}/bin" for role in (LayerRole.TOOLS, LayerRole.SHELL)]
        return ":".join([*ahead, self.base.env.get("PATH", "/usr/local/bin:/usr/bin:/bin"), *behind])

    @property
    def added(self) -> list[Layer]:
        """The layers that the recipe added, whose headers and libraries a build may use."""
        return [layer for layer in self.layers if layer.role in (LayerRole.CUDA, LayerRole.PACKAGES)]

    def find(self, role: LayerRole) -> Layer | None:
        return next((layer for layer in self.layers if layer.role is role), None)

    def layer(self, role: LayerRole) -> Layer:
        return next(layer for layer in self.layers if layer.role is role)


@cache
def locked_layer(name: str) -> Layer:
    """Return the layer that `locks/NAME.json` pins, for a new build."""
    pinned = Layer.model_validate_json((LOCKS / f"{name}.json").read_bytes())
    return pinned.model_copy(update={"assembly": _NEW_LAYERS_ASSEMBLY.get(pinned.role, FIRST_ASSEMBLY)})


def builder_image(target: Target, glibc: str, chosen: Sequence[Layer], base: OwnImage | None = None) -> Image:
    """Stack the layers that every builder has with those `chosen` by the toolchains and the recipe.

    With `base`, the system libraries are that image's. Python is always ours, so that it is the one asked for.
    """
    names = {"shell", "tools", "helpers", "proxy", *target.spec.cross_layers}
    # A cross build keeps the native Python too, which runs the build backend.
    names |= {f"{spec.python_layer}-{target.python}" for spec in (NATIVE, target.spec)}
    names |= set() if base else {f"system-{glibc}", "libraries"}
    if not base and any(map(_brings_gcc_runtime, chosen)):
        names.add(f"{LayerRole.NEWER_RUNTIME}-{glibc}")
    layers = sorted([*map(locked_layer, names), *chosen], key=lambda layer: list(LayerRole).index(layer.role))
    return Image("own" if base else "builder", tuple(layers), base)


def _brings_gcc_runtime(layer: Layer) -> bool:
    """Say whether a library from this layer may need a newer libstdc++ or libgcc_s than manylinux allows."""
    return layer.role is LayerRole.PACKAGES and any(each.name in ("libgcc", "libgcc-ng") for each in layer.packages)


def bare_image(builder: Image, platform: PlatformSpec = NATIVE, glibc: str = DEFAULT_GLIBC) -> Image:
    """Return the test image: only what a wheel may count on, with no compiler and no build tool."""
    layers = [locked_layer(name.format(glibc=glibc)) for name in platform.test_layers]
    return Image(platform.test_image, (*layers, builder.layer(LayerRole(platform.python_layer))))
