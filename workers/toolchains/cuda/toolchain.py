"""How CUDA takes part in a build."""

import re
from collections.abc import Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING

from wheelyard.core import nvidia
from wheelyard.core.records import Finding
from wheelyard.core.toolchains import CUDAS, DEFAULT_CUDA, CudaArchitecture
from wheelyard.images.layers import DRIVER_STUBS, Image, Layer, LayerRole, locked_layer
from wheelyard.recipes.plans import Plan, ToolchainConflict
from wheelyard.workers.inspection.facts import BuildFacts
from wheelyard.workers.lock.model import PassedTest
from wheelyard.workers.runtime.job_setup import JobSetup
from wheelyard.workers.sandbox.machine import MEMORY_PER_CUDA_JOB
from wheelyard.workers.toolchains.cuda import checks
from wheelyard.workers.toolchains.interface import RuntimeLayer, Toolchain

if TYPE_CHECKING:
    from wheelyard.images.conda import Solution

_CUDA_HOME = "/usr/local/cuda"
_PART_OF_THE_TOOLKIT = re.compile(r"nvcc|cuda(?:_\w+)?\.h|cuda(?:rt(?:_static)?|toolkit)?")


class CudaToolchain(Toolchain):
    name = "cuda"

    def conflicts(self, plan: Plan) -> Iterator[ToolchainConflict]:
        return checks.conflicts(plan)

    def layer(self, plan: Plan) -> Layer | None:
        return locked_layer(f"cuda-{plan.cuda}") if plan.cuda and not plan.image else None

    def solver_limits(self, plan: Plan) -> Sequence[str]:
        packages = layer.packages if (layer := self.layer(plan)) else ()
        return [f"{package.name}=={package.version}" for package in packages if package.name.startswith("cuda-")]

    def virtual_packages(self, plan: Plan) -> Mapping[str, str]:
        return {"__cuda": plan.cuda} if plan.cuda and not plan.image else {}

    def claims(self, plan: Plan, package: str, solution: "Solution") -> bool:
        # Builds expect nccl.h and cudnn.h in the toolkit's own folders.
        return package.startswith("cuda-") or "cuda-version" in solution.depends[package]

    def turned_off(self, plan: Plan) -> Plan:
        return plan.model_copy(update={"cuda": None})

    def memory_per_job(self, plan: Plan) -> int:
        return MEMORY_PER_CUDA_JOB if plan.cuda else 0

    def build_setup(self, image: Image, plan: Plan) -> JobSetup:
        """A requirement that is built from source has the toolkit in its image, but GPU off in its plan."""
        architectures = sorted(map(CudaArchitecture.parse, plan.gpu_architectures))
        gencodes = [
            f"-gencode=arch=compute_{architecture.name},code={kind}_{architecture.name}"
            for architecture in architectures
            for kind in (("sm", "compute") if architecture.ptx else ("sm",))
        ]
        setup = JobSetup(
            placeholders={"cuda": plan.cuda or "", "architectures": " ".join(each.name for each in architectures)},
            wrappers={"gencodes": gencodes},
        )
        if plan.cuda:
            setup += _gpu_on(image, architectures)
        if plan.cuda and plan.against:
            setup += _for_frameworks(architectures)
        if toolkit := image.find(LayerRole.CUDA):
            stubs = f"{toolkit.prefix}/{DRIVER_STUBS}"
            setup += JobSetup(
                env={"LD_LIBRARY_PATH": stubs} if plan.cuda else {},
                ldflags=[f"-L{stubs}", f"-Wl,-rpath-link,{stubs}"],
                wrappers={"nvcc": f"{toolkit.prefix}/bin/nvcc.real", "nvcc_takes_seed": _takes_seed(toolkit)},
            )
        return setup

    def excluded_libraries(self, plan: Plan) -> Mapping[str, str | None]:
        excluded: dict[str, str | None] = dict.fromkeys(nvidia.DRIVER_LIBRARIES)
        bundled = [pattern.partition(".so")[0] for pattern in plan.repair.bundle]
        for large in nvidia.LARGE_LIBRARIES:
            if not any(fnmatchcase(stem, large.stem) or fnmatchcase(large.stem, stem) for stem in bundled):
                excluded[large.glob] = large.folder(int(plan.cuda.partition(".")[0])) if plan.cuda else None
        return excluded

    def where_to_get(self, library: str, plan: Plan) -> str | None:
        return nvidia.where_to_get(library, plan.cuda)

    def inspect(self, facts: BuildFacts) -> Iterator[Finding]:
        yield from checks.bundled_driver(facts)
        if facts.lock.recipe.cuda:
            yield from checks.device_code(facts)

    def uses_gpu(self, plan: Plan) -> bool:
        return plan.cuda is not None

    def test_layer(
        self, plan: Plan, builder: Image, test_image: Image, left_out: Sequence[str], *, on_gpu: bool
    ) -> RuntimeLayer | None:
        """Supply the toolkit's libraries, and stubs of the driver's where there is no GPU."""
        wants_driver = plan.cuda is not None or any(map(nvidia.is_driver, left_out))
        wants_toolkit = test_image.base is None and any(map(nvidia.large_library, left_out))
        if not wants_toolkit and (on_gpu or not wants_driver):
            return None
        layer = builder.find(LayerRole.CUDA) or locked_layer(f"cuda-{DEFAULT_CUDA}")
        folders = [f"{layer.prefix}/lib"] if wants_toolkit else []
        folders += [] if on_gpu else [f"{layer.prefix}/{DRIVER_STUBS}"]
        return RuntimeLayer(layer, folders)

    def inspect_test(self, plan: Plan, passed: PassedTest) -> Iterator[Finding]:
        if plan.cuda and not (passed.on_gpu and passed.test.command):
            why = "the recipe has no test command" if passed.on_gpu else "this worker has none"
            yield Finding.info("not-run-on-gpu", f"The wheel was imported, not run on a GPU: {why}.")

    def programs_on_the_real_clock(self, plan: Plan) -> Sequence[str]:
        return ["nvcc"] if plan.cuda else []

    def forbids_redistribution(self, package: str) -> bool:
        return nvidia.is_package(package)

    def newest_gcc(self, plan: Plan) -> int | None:
        return CUDAS[plan.cuda].newest_gcc if plan.cuda in CUDAS else None

    def advice_for_missing(self, subject: str, package: str | None, plan: Plan | None, usual: str) -> str | None:
        gpu_is_off = plan is not None and not plan.cuda
        if not (_PART_OF_THE_TOOLKIT.fullmatch(subject) or (gpu_is_off and package and nvidia.is_package(package))):
            return None
        if gpu_is_off:
            return f"{subject} is part of CUDA. Build with GPU on, or turn the project's CUDA option off."
        return usual if plan else f"{subject} is part of CUDA. Install the CUDA toolkit."


def _takes_seed(toolkit: Layer) -> bool:
    cuda = CUDAS.get(toolkit.name.removeprefix("cuda-"))
    return cuda is None or cuda.takes_seed


def _gpu_on(image: Image, architectures: Sequence[CudaArchitecture]) -> JobSetup:
    home = image.base.env.get("CUDA_HOME", _CUDA_HOME) if image.base else _CUDA_HOME
    for_cmake = ";".join(each.name + ("" if each.ptx else "-real") for each in architectures)
    return JobSetup(
        env={
            **dict.fromkeys(("CUDA_HOME", "CUDA_PATH", "CUDAToolkit_ROOT"), home),
            "CUDAARCHS": for_cmake,
            "TORCH_CUDA_ARCH_LIST": _dotted_list(architectures),
            "FORCE_CUDA": "1",
        },
        # Some builds find the toolkit from where nvcc is.
        path=[f"{home}/bin"],
        # CMake uses the second for a project that asks for `native`, when it finds no GPU.
        cmake_cache=dict.fromkeys(("CMAKE_CUDA_ARCHITECTURES", "CMAKE_CUDA_ARCHITECTURES_NATIVE"), for_cmake),
    )


def _for_frameworks(architectures: Sequence[CudaArchitecture]) -> JobSetup:
    # The frameworks refuse the suffix `f`. The wrapper puts it back.
    listed = _dotted_list(architectures).replace("f", "")
    return JobSetup(
        env=dict.fromkeys(("TORCH_CUDA_ARCH_LIST", "PADDLE_CUDA_ARCH_LIST"), listed),
        wrappers={"forced_architectures": [each.name + "+PTX" * each.ptx for each in architectures]},
    )


def _dotted_list(architectures: Sequence[CudaArchitecture]) -> str:
    return ";".join(each.dotted + "+PTX" * each.ptx for each in architectures)
