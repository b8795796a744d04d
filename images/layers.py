"""Layers and images as values: which packages, at which path. Nothing here touches a disk but to read a lock."""

from dataclasses import dataclass
from enum import StrEnum, auto
from functools import cache, cached_property
from pathlib import Path, PurePosixPath
from typing import Annotated

from pydantic import BaseModel, StringConstraints

from wheelyard.core.files import digest_of
from wheelyard.core.targets import Target

LOCKS = Path(__file__).parent / "locks"

# Raise this when assembly gives other files for the same packages.
ASSEMBLY_REVISION = 1

# The time of every file in an image. Bytecode records it, so it must not vary.
FILE_TIME = 1_700_000_000

TRIPLET = "x86_64-conda-linux-gnu"

Sha256 = Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{64}$")]
_Name = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9_][A-Za-z0-9_.+!=-]*$")]


class Role(StrEnum):
    SYSTEM = auto()
    LIBRARIES = auto()
    SHELL = auto()
    TOOLS = auto()
    COMPILER = auto()
    HELPERS = auto()
    PYTHON = auto()
    REDIS = auto()
    BUBBLEWRAP = auto()


class Package(BaseModel, frozen=True, extra="forbid"):
    name: _Name
    version: _Name
    subdir: _Name
    filename: _Name
    sha256: Sha256
    size: int


class Layer(BaseModel, frozen=True, extra="forbid"):
    """One conda environment. Each has a prefix of its own, so layers stack in any mix without overlap."""

    name: _Name
    role: Role
    packages: tuple[Package, ...]

    @cached_property
    def digest(self) -> str:
        return digest_of([ASSEMBLY_REVISION, self.name, self.role, [package.sha256 for package in self.packages]])

    @property
    def prefix(self) -> PurePosixPath:
        if self.role is Role.PYTHON:
            target = Target(self.name.removeprefix("python-"))
            return PurePosixPath("/opt/python", "cp{}{}-".format(*target.python_version) + target.abi)
        return PurePosixPath("/opt/wheelyard", self.role)

    def version_of(self, package_name: str) -> str:
        return next(package.version for package in self.packages if package.name == package_name)


@dataclass(frozen=True)
class Image:
    kind: str
    layers: tuple[Layer, ...]

    @property
    def digest(self) -> str:
        return digest_of([layer.digest for layer in self.layers])

    @property
    def tag(self) -> str:
        return f"wheelyard/{self.kind}:{self.layer(Role.PYTHON).prefix.name}-{self.digest[:16]}"

    @property
    def python(self) -> PurePosixPath:
        return self.layer(Role.PYTHON).prefix / "bin/python"

    @property
    def path(self) -> str:
        return f"{self.python.parent}:/usr/bin"

    def layer(self, role: Role) -> Layer:
        return next(layer for layer in self.layers if layer.role is role)


@cache
def locked_layer(name: str) -> Layer:
    return Layer.model_validate_json((LOCKS / f"{name}.json").read_bytes())


def builder_image(target: Target) -> Image:
    """Shared layers come first, so that another Python adds only its own."""
    names = ("system", "libraries", "shell", "tools", "compiler", "helpers", f"python-{target.python}")
    return Image("builder", tuple(map(locked_layer, names)))


def bare_image(builder: Image) -> Image:
    """The least that a manylinux wheel may count on: no compiler and no build tool."""
    roles = (Role.SYSTEM, Role.LIBRARIES, Role.SHELL, Role.PYTHON)
    return Image("bare", tuple(map(builder.layer, roles)))
