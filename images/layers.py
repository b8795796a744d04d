"""Describes layers and images: which packages they hold, and at which paths. `store.py` makes their files."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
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
    QEMU = auto()
    ARM_SYSTEM = auto()
    ARM_LIBRARIES = auto()
    ARM_COMPILER = auto()
    CUDA = auto()
    RUST = auto()
    NEWER_RUNTIME = auto()
    ARM_NEWER_RUNTIME = auto()
    PACKAGES = auto()
    WINDOWS_PACKAGES = auto()
    ARM_PACKAGES = auto()
    WINE = auto()
    PYTHON = auto()
    WINDOWS_PYTHON = auto()
    ARM_PYTHON = auto()
    CLOCK = auto()
    REDIS = auto()
    BUBBLEWRAP = auto()


# Each role of an emulated platform, with that platform and the native role that it stands in for.
_STAND_INS = {
    LayerRole(own): (spec, LayerRole(native)) for spec in SPECS.values() for native, own in spec.stand_ins.items()
}
# The version for a new layer, where it is not the first. Other layers keep their digest, and so their folder.
_NEW_LAYERS_ASSEMBLY = dict.fromkeys(
    (LayerRole.CLOCK, LayerRole.COMPILER, LayerRole.NEWER_RUNTIME, LayerRole.PACKAGES, LayerRole.PYTHON, *_STAND_INS),
    CURRENT_ASSEMBLY,
)
# Assembling one of these layers runs one of its programs on the host.
RUN_ON_THE_HOST = (LayerRole.SYSTEM, LayerRole.HELPERS, LayerRole.PYTHON)
PYTHON_ROLES = tuple(LayerRole(spec.python_layer) for spec in SPECS.values())


def platform_of_layer(role: LayerRole) -> PlatformSpec:
    """Return the platform that the layer's packages were built for. Those of a cross compiler run natively."""
    if role in _STAND_INS and _STAND_INS[role][1] not in (LayerRole.SYSTEM, LayerRole.COMPILER):
        return _STAND_INS[role][0]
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
    def kind(self) -> LayerRole:
        """Its role, or the native role that it stands in for."""
        return _STAND_INS[self.role][1] if self.role in _STAND_INS else self.role

    @property
    def serves(self) -> PlatformSpec:
        """The Linux whose programs it holds or makes."""
        return _STAND_INS[self.role][0] if self.role in _STAND_INS else NATIVE

    @property
    def prefix(self) -> PurePosixPath:
        if self.role is LayerRole.PYTHON:
            target = Target(self.name.removeprefix("python-"))
            return PurePosixPath("/opt/python", f"{target.python_tag}-{target.abi}")
        return PurePosixPath("/opt/wheelyard", self.role)

    @property
    def sysroot(self) -> PurePosixPath:
        return self.prefix / self.serves.triplet / "sysroot"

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
    def poses_as(self) -> PlatformSpec:
        """The Linux that its programs see. Its `gcc` and its `/usr/include` are for that one."""
        return next((layer.serves for layer in self.layers if layer.serves is not NATIVE), NATIVE)

    @property
    def own_layers(self) -> list[Layer]:
        """The layers of the Linux that it poses as."""
        return [layer for layer in self.layers if layer.serves is self.poses_as]

    @property
    def added(self) -> list[Layer]:
        """The layers that the recipe added, whose headers and libraries a build may use."""
        return [layer for layer in self.own_layers if layer.kind in (LayerRole.CUDA, LayerRole.PACKAGES)]

    def own(self, kind: LayerRole) -> Layer | None:
        return next((layer for layer in self.own_layers if layer.kind is kind), None)

    def without_emulation(self) -> "Image":
        kept = (layer for layer in self.layers if layer.serves is NATIVE and layer.role is not LayerRole.QEMU)
        return replace(self, layers=tuple(kept))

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
    """Stack the layers that every builder has with those `chosen` by the platform, the toolchains and the recipe.

    With `base`, the system libraries are that image's. Python is always ours, so that it is the one asked for.
    """
    names, emulation = {"shell", "tools", "helpers", "proxy"}, target.spec.emulation
    # A cross build keeps the native Python too, which runs the build backend.
    names |= {f"{spec.python_layer}-{target.python}" for spec in (NATIVE, target.spec)}
    names |= set() if base else {f"system-{emulation.host_glibc if emulation else glibc}", "libraries"}
    for layer in () if base else filter(_brings_gcc_runtime, chosen):
        if layer.serves is target.spec or not emulation:
            names.add(f"{layer.serves.stand_ins.get(LayerRole.NEWER_RUNTIME, LayerRole.NEWER_RUNTIME)}-{glibc}")
    return Image("own" if base else "builder", _stacked([*map(locked_layer, names), *chosen]), base)


def _stacked(layers: Iterable[Layer]) -> tuple[Layer, ...]:
    return tuple(sorted(layers, key=lambda layer: list(LayerRole).index(layer.role)))


def _brings_gcc_runtime(layer: Layer) -> bool:
    """Say whether a library from this layer may need a newer libstdc++ or libgcc_s than manylinux allows."""
    names = {package.name for package in layer.packages}
    if layer.kind is LayerRole.COMPILER:
        return f"gfortran_impl_{layer.serves.conda_subdir}" in names
    return layer.kind is LayerRole.PACKAGES and not names.isdisjoint(("libgcc", "libgcc-ng"))


def bare_image(builder: Image, platform: PlatformSpec = NATIVE, glibc: str = DEFAULT_GLIBC) -> Image:
    """Return the test image: only what a wheel may count on, with no compiler and no build tool."""
    layers = [locked_layer(name.format(glibc=glibc)) for name in platform.test_layers]
    # pip is many times slower under qemu, so there the native Python installs the wheels.
    pythons = [platform.python_layer, *([NATIVE.python_layer] if platform.emulation else [])]
    return Image(platform.test_image, _stacked([*layers, *(builder.layer(LayerRole(role)) for role in pythons)]))
