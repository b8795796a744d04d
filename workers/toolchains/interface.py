"""What a toolchain can contribute to a build.

The defaults contribute nothing, so a toolchain overrides only the methods that it needs. Those under "Building" can
change a wheel's bytes, so they are called only for a lock that uses the toolchain: see `registry.toolchains_in`.
The others are called for every build, and answer from the plan. A rebuild never calls those that choose the image.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from wheelyard.core.addresses import AllowedAddresses
from wheelyard.core.records import Addition, Finding
from wheelyard.images.layers import Image, Layer
from wheelyard.recipes.plans import Plan, ToolchainConflict
from wheelyard.workers.inspection.facts import BuildFacts
from wheelyard.workers.lock.model import Dependencies, Lock, PassedTest
from wheelyard.workers.runtime.job_setup import JobSetup
from wheelyard.workers.sandbox.interface import Mount
from wheelyard.workers.sources.project_files import BuildSystem

if TYPE_CHECKING:
    from wheelyard.images.conda import Solution
    from wheelyard.workers.runtime.context import BuildContext


@dataclass(frozen=True)
class RuntimeLayer:
    """A layer that the test needs beside its image, and its folders for LD_LIBRARY_PATH."""

    layer: Layer
    library_folders: Sequence[str]


@dataclass(frozen=True)
class SourceToPin:
    """A source whose dependencies are to be pinned. `tree` is a copy of its own, which may be changed."""

    context: "BuildContext"
    image: Image
    tree: Path
    plan: Plan
    # Where the addresses in the source's files may lead.
    allowed: AllowedAddresses
    # An earlier resolution may be reused if it was made at this time or later.
    resolved_since: float


class Toolchain:
    # Locks store this, so it can never change.
    name: ClassVar[str]

    # Choosing the builder image

    def needed_by(self, system: BuildSystem) -> Iterable[Addition]:
        """Name the packages of this toolchain that a project with this build system needs."""
        return ()

    def choose_version(
        self, spec: str, tree: Path, plan: Plan, is_available: Callable[[str], bool], report: Callable[[Finding], None]
    ) -> str:
        """Return one of the recipe's `packages`, narrowed to the version that the project's files ask for."""
        return spec

    def detect(self, plan: Plan) -> bool:
        """Say whether a new build should use it. The lock records the answer."""
        return False

    def conflicts(self, plan: Plan) -> Iterable[ToolchainConflict]:
        """Report the recipe's choices that this toolchain cannot work with."""
        return ()

    def layer(self, plan: Plan) -> Layer | None:
        """Return its layer of the builder image."""
        return None

    def owns(self, package: str) -> bool:
        """Say whether one of the recipe's `packages` is solved apart from the others, for `own_layer`."""
        return False

    def own_layer(self, specs: Sequence[str], plan: Plan, solve: Callable[[Sequence[str]], "Solution"]) -> Layer | None:
        """Return a layer for the packages that it owns, which projects share whatever else they need."""
        return None

    def solver_limits(self, plan: Plan) -> Sequence[str]:
        """Return conda specs that keep the recipe's `packages` compatible with it."""
        return ()

    def virtual_packages(self, plan: Plan) -> Mapping[str, str]:
        """Return what the conda solver may assume of the system because of it."""
        return {}

    def claims(self, plan: Plan, package: str, solution: "Solution") -> bool:
        """Say whether one of the recipe's `packages` belongs in this toolchain's layer."""
        return False

    def turned_off(self, plan: Plan) -> Plan:
        """Return the plan without this toolchain, if it is optional."""
        return plan

    def memory_per_job(self, plan: Plan) -> int:
        """Return the bytes of memory that one of its compilers usually needs."""
        return 0

    # Building

    def pin_dependencies(self, source: SourceToPin) -> Dependencies:
        """Pin what its package manager would download. A rebuild takes the result from the lock."""
        return Dependencies()

    def supply_dependencies(
        self, context: "BuildContext", tree: Path, plan: Plan, dependencies: Dependencies
    ) -> list[Mount]:
        """Return the mounts with which its package manager works offline."""
        return []

    def build_setup(self, image: Image, plan: Plan) -> JobSetup:
        return JobSetup()

    def excluded_libraries(self, plan: Plan) -> Mapping[str, str | None]:
        """Return globs of ELF libraries not to bundle, each with the folder of site-packages that may hold it."""
        return {}

    # Checking the wheel

    def where_to_get(self, library: str, plan: Plan) -> str | None:
        """Say where users get one of its excluded libraries."""
        return None

    def inspect(self, facts: BuildFacts) -> Iterable[Finding]:
        return ()

    def uses_gpu(self, plan: Plan) -> bool:
        """Say whether the test should get a GPU, if the worker has one."""
        return False

    def test_layer(
        self, plan: Plan, builder: Image, test_image: Image, left_out: Sequence[str], *, on_gpu: bool
    ) -> RuntimeLayer | None:
        """Return a layer with the unbundled libraries that the test needs."""
        return None

    def inspect_test(self, plan: Plan, passed: PassedTest) -> Iterable[Finding]:
        return ()

    def programs_on_the_real_clock(self, plan: Plan) -> Sequence[str]:
        """Name its programs that do not see the shifted clock of a verifying build."""
        return ()

    def stalls_on_a_shifted_clock(self, lock: Lock) -> bool:
        """Say whether the lock's verifying build must keep the real clock."""
        return False

    def forbids_redistribution(self, package: str) -> bool:
        """Say whether a server's bundles must leave out this conda or Python package, for its licence."""
        return False

    # Advising on a failure

    def newest_gcc(self, plan: Plan) -> int | None:
        return None

    def advice_for_missing(self, subject: str, package: str | None, plan: Plan | None, usual: str) -> str | None:
        """Advise on a missing header, library or tool of its own, where adding `package` would not be the fix."""
        return None
