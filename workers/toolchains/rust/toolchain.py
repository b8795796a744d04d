"""How Rust takes part in a build."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from wheelyard.core.platforms import NATIVE, SPECS, Emulation
from wheelyard.core.records import Addition, Finding
from wheelyard.images.layers import Image, Layer, LayerRole
from wheelyard.recipes.plans import Plan, subject_of
from wheelyard.workers.lock.model import Dependencies, Lock
from wheelyard.workers.runtime.job_setup import JobSetup
from wheelyard.workers.sandbox.interface import Mount
from wheelyard.workers.sources.project_files import BuildSystem
from wheelyard.workers.toolchains.interface import SourceToPin, Toolchain
from wheelyard.workers.toolchains.rust.downloading import HOME, WRAPPERS
from wheelyard.workers.toolchains.rust.versions import PACKAGE, choose_rust

if TYPE_CHECKING:
    from wheelyard.images.conda import Solution
    from wheelyard.workers.runtime.context import BuildContext

# Build requirements whose only job is to run cargo.
_RUN_CARGO = ("maturin", "setuptools-rust")
# As the crate `cc` names them.
_C_TOOLS = {"CC": "gcc", "CXX": "g++", "AR": "ar", "RANLIB": "ranlib"}


class RustToolchain(Toolchain):
    name = "rust"

    def needed_by(self, system: BuildSystem) -> Iterator[Addition]:
        names = (subject_of("requires", text.strip()) for text in system.requires)
        if name := next((name for name in names if name in _RUN_CARGO), None):
            yield Addition(name=PACKAGE, why=f"The build requires {name}, which compiles Rust.")

    def detect(self, plan: Plan) -> bool:
        return any(subject_of("packages", spec) == PACKAGE for spec in plan.packages)

    def choose_version(
        self, spec: str, tree: Path, plan: Plan, is_available: Callable[[str], bool], report: Callable[[Finding], None]
    ) -> str:
        if spec != PACKAGE or plan.network:  # with the network, rustup may bring the version that the project asks for
            return spec
        return choose_rust(tree, plan.package_dir, is_available, report)

    def owns(self, package: str) -> bool:
        return package in (PACKAGE, "rust-src") or package.startswith("rust-std-")

    def own_layer(self, specs: Sequence[str], plan: Plan, solve: Callable[[Sequence[str]], "Solution"]) -> Layer:
        if emulation := SPECS[plan.platform].emulation:
            # The channel does not tie a target's library to its compiler, and has fewer versions of the library.
            library = f"rust-std-{emulation.rust_target}"
            limits = (spec.removeprefix(PACKAGE) for spec in specs if subject_of("packages", spec) == PACKAGE)
            version = solve([library + limit for limit in limits]).packages[library].version
            specs = [*specs, f"{PACKAGE}=={version}", f"{library}=={version}"]
        # The rest of the solution is a C compiler and its libraries, which the image has already.
        own = (package for name, package in solve(specs).packages.items() if self.owns(name))
        return Layer.of(LayerRole.RUST, LayerRole.RUST, own)

    def pin_dependencies(self, source: SourceToPin) -> Dependencies:
        # Imported late, as is the next one: `explain` loads the toolchains on systems that cannot run a build.
        from wheelyard.workers.toolchains.rust.pinning import pin_crates

        return pin_crates(source)

    def supply_dependencies(
        self, context: "BuildContext", tree: Path, plan: Plan, dependencies: Dependencies
    ) -> list[Mount]:
        from wheelyard.workers.toolchains.rust.vendoring import supply_crates

        return supply_crates(context, tree, plan, dependencies) if dependencies or plan.records_downloads else []

    def build_setup(self, image: Image, plan: Plan) -> JobSetup:
        if (layer := image.find(LayerRole.RUST)) is None:
            return JobSetup()
        emulation = image.poses_as.emulation
        own = JobSetup(path=[f"{layer.prefix}/bin"], env=_cross_variables(image, emulation) if emulation else {})
        return JobSetup(path=[WRAPPERS], env={"CARGO_HOME": HOME}) + own if plan.records_downloads else own

    def stalls_on_a_shifted_clock(self, lock: Lock) -> bool:
        return any(package.name == PACKAGE for layer in lock.toolchain for package in layer.packages)


def _cross_variables(image: Image, emulation: Emulation) -> dict[str, str]:
    """rustc knows its true machine. It compiles build scripts and macros for that, and `gcc` is the target's."""
    target, native = emulation.rust_target.upper().replace("-", "_"), f"/usr/bin/{NATIVE.triplet}"
    return {
        "CARGO_BUILD_TARGET": emulation.rust_target,
        f"CARGO_TARGET_{target}_LINKER": "gcc",
        "CARGO_TARGET_X86_64_UNKNOWN_LINUX_GNU_LINKER": f"{native}-gcc",
        **{f"TARGET_{name}": tool for name, tool in _C_TOOLS.items()},
        **{f"HOST_{name}": f"{native}-{tool}" for name, tool in _C_TOOLS.items()},
        "PKG_CONFIG_ALLOW_CROSS": "1",
        "PYO3_CROSS_LIB_DIR": f"{image.layer(LayerRole(image.poses_as.python_layer)).prefix}/lib",
    }
