"""The facts that the sandbox reports about a build. They are stored, so that a reused wheel can be inspected again."""

from pathlib import PurePosixPath
from typing import Annotated

from pydantic import BaseModel, Field

from wheelyard.core.records import CacheUse
from wheelyard.core.toolchains import CudaArchitecture
from wheelyard.workers.inside.changes import ChangeKind
from wheelyard.workers.inside.licences import AUDITWHEEL_HASH


class Binary(BaseModel, frozen=True):
    path: str
    size: int
    sha256: str
    needed: tuple[str, ...]
    python_symbols: tuple[str, ...]
    # `linux`, or the platform tag of a Windows file.
    machine: str = "linux"
    unresolved: tuple[str, ...] = ()
    soname: str | None = None
    run_paths: tuple[str, ...] = ()
    executable_stack: bool = False
    fast_math: bool = False
    device_code: bool = False
    architectures: tuple[Annotated[str, Field(pattern=r"^[0-9]{2,3}[af]?(\+PTX)?$")], ...] = ()

    @property
    def name(self) -> str:
        return PurePosixPath(self.path).name

    @property
    def original_name(self) -> str:
        """The file's name without the hash that auditwheel adds."""
        return AUDITWHEEL_HASH.sub("", self.name)


class ForeignBinary(BaseModel, frozen=True):
    path: str
    is_module: bool


class LinkedPackage(BaseModel, frozen=True):
    name: str
    version: str
    licence: str
    libraries: tuple[str, ...]


class RepairChange(BaseModel, frozen=True):
    kind: ChangeKind
    path: str
    detail: str


class WheelSurvey(BaseModel, frozen=True):
    filename: str
    built_as: str
    binaries: tuple[Binary, ...]
    # The paths of the binaries that the repair copied in.
    bundled: tuple[str, ...]
    lfs_pointers: tuple[str, ...]
    has_kernel_files: bool
    # In a wheel for an emulated Linux, the binaries that are for the machine that built it.
    foreign_binaries: tuple[ForeignBinary, ...] = ()
    # File names that Windows forbids, or that differ only in case.
    unfit_names: tuple[str, ...] = ()
    # The toolchain's packages of which a library was bundled or linked in.
    packages: tuple[LinkedPackage, ...] = ()
    changes: tuple[RepairChange, ...] = ()
    # The libraries that were not bundled because a dependency has them, each with that distribution's name.
    from_dependencies: dict[str, str] = {}
    # The paths of a framework's libraries that the build itself copied in, each with that framework's name.
    framework_copies: dict[str, str] = {}

    @property
    def architectures(self) -> list[str]:
        found = {name for binary in self.binaries if binary.path not in self.bundled for name in binary.architectures}
        return sorted(found, key=CudaArchitecture.parse)


class BuildReport(BaseModel, frozen=True):
    """What the compiler wrappers saw, and which files of the source the build changed."""

    native_flags: tuple[str, ...] = ()
    feature_flags: tuple[str, ...] = ()
    # Flags for another processor than the wheel's, which were left out.
    foreign_flags: tuple[str, ...] = ()
    python_headers: tuple[str, ...] = ()
    failed_modules: tuple[str, ...] = ()
    failed_sources: tuple[str, ...] = ()
    changed_files: tuple[str, ...] = ()
    new_wheels: tuple[str, ...] = ()
    library_path: str = ""
    cache: CacheUse | None = None


class Survey(BaseModel, frozen=True):
    report: BuildReport
    wheels: tuple[WheelSurvey, ...]
