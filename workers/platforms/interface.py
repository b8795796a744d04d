"""What differs from one platform to the next. Facts that other layers need too are in its `PlatformSpec`."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, ClassVar, Protocol

from wheelyard.core.platforms import PlatformSpec
from wheelyard.core.records import Finding
from wheelyard.core.targets import Target
from wheelyard.images.layers import Image, Layer
from wheelyard.recipes.plans import Plan
from wheelyard.workers.inspection.facts import BuildFacts
from wheelyard.workers.runtime.job_runner import JobRunner
from wheelyard.workers.runtime.job_setup import JobSetup
from wheelyard.workers.sandbox.interface import Mount
from wheelyard.workers.toolchains.interface import Toolchain


@dataclass(frozen=True)
class Sides:
    """What a plan needs in the builder image, by the platform that it must be for."""

    # The plan as it applies to the programs that run natively.
    native: Plan
    # The conda specs to solve for the wheel's platform, and that platform's pinned layers other than Python.
    libraries: Sequence[str] = ()
    layers: Sequence[Layer] = ()


@dataclass(frozen=True)
class RepairSetup:
    # The module of `workers/inside/` that repairs the wheels.
    script: str
    # The layers whose libraries may end up in the wheel, and the folders in which to look for those.
    layers: Sequence[Layer]
    library_folders: Sequence[str]
    env: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class RepairRefusal:
    reason: str
    hint: str

    @classmethod
    def missing_library(cls, library: str, how_to_bundle: str) -> "RepairRefusal":
        otherwise = f'If a dependency supplies it, add repair.exclude = ["{library}"] to the recipe.'
        return cls(f"it needs {library}, which was not found", f"{how_to_bundle} {otherwise}")


class WheelTestRequirements(Protocol):
    """The test's Python requirements, in either form that a platform may want."""

    def installed(self) -> list[Mount]: ...

    def wheel_files(self) -> Mapping[str, Path]: ...


class Platform(ABC):
    spec: ClassVar[PlatformSpec]
    # What its wheels are called in messages.
    wheel_kind: ClassVar[str]
    # The PEP 508 environment markers that describe the system.
    markers: ClassVar[Mapping[str, str]]
    # Build backends that cannot build for it, and the code with which preflight refuses them.
    unsupported_backends: ClassVar[Mapping[str, str]] = {}
    # Python packages that its repair script needs. They are locked with the build requirements.
    repair_requirements: ClassVar[tuple[str, ...]] = ()
    # Globs of the folders in a layer where its compilers find headers and libraries.
    header_folders: ClassVar[tuple[str, ...]]
    library_folders: ClassVar[tuple[str, ...]]
    # The Python that a recipe's test command runs.
    test_python: ClassVar[str]

    @abstractmethod
    def wheel_platforms(self, glibc: str) -> Sequence[str]:
        """Return the platform tags of the wheels that install on it, the best first."""

    @abstractmethod
    def library_files(self, name: str) -> Sequence[str]:
        """Return globs of the files that would satisfy -lNAME."""

    def sides(self, plan: Plan, is_available: Callable[[str], bool]) -> Sides:
        """`is_available` says whether the channel has a conda spec for this platform."""
        return Sides(plan)

    def job_mounts(self, runner: JobRunner, builder: Image) -> list[Mount]:
        """Return what each job that installs, builds, repairs or tests for it needs beside its image."""
        return []

    @abstractmethod
    def build_setup(self, target: Target, image: Image) -> JobSetup: ...

    @abstractmethod
    def is_binary(self, file: IO[bytes], size: int) -> bool:
        """Say whether this member of a wheel means that the wheel must be repaired."""

    @abstractmethod
    def repair_setup(self, image: Image, requirement_wheels: Iterable[str]) -> RepairSetup: ...

    @abstractmethod
    def excluded_libraries(self, plan: Plan, toolchains: Iterable[Toolchain]) -> dict[str, str | None]:
        """Return globs of the libraries not to bundle, each with the folder of site-packages that may hold it."""

    @abstractmethod
    def repair_refusal(self, output: str) -> RepairRefusal | None:
        """Find in the repair tool's output why it refused the wheel."""

    def inspect(self, facts: BuildFacts) -> Iterable[Finding]:
        return ()

    @abstractmethod
    def test_command(self, image: Image) -> list[str]:
        """Return the command that installs and tests the wheels in the test image."""

    @abstractmethod
    def test_mounts(self, runner: JobRunner, image: Image, requirements: WheelTestRequirements) -> list[Mount]: ...

    def inspect_test(self) -> Iterable[Finding]:
        return ()
