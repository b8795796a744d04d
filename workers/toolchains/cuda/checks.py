"""Checks of a CUDA build: of its recipe before it starts, and of its wheels afterwards."""

from collections.abc import Iterable, Iterator
from functools import partial

from wheelyard.core import nvidia
from wheelyard.core.errors import InputError
from wheelyard.core.records import Finding
from wheelyard.core.targets import minimum_driver
from wheelyard.core.toolchains import CUDAS, CudaArchitecture
from wheelyard.recipes.plans import Plan, ToolchainConflict
from wheelyard.workers.inspection.facts import BuildFacts

_no_builder = partial(ToolchainConflict.no_builder, ignoring="cuda")


def conflicts(plan: Plan) -> Iterator[ToolchainConflict]:
    if plan.cuda is None:
        return
    if plan.image:
        if not plan.architectures:
            message = "With an image of your own, the GPUs to compile for are not known."
            yield _no_builder(message, "List them in gpu.architectures.")
        return
    if (cuda := CUDAS.get(plan.cuda)) is None:
        yield _no_builder(
            f"There is no builder with CUDA {plan.cuda}.",
            f"Choose from {', '.join(CUDAS)}, or have an admin name an image that has it in gpu.image.",
        )
        return
    if int(plan.gcc) > cuda.newest_gcc:
        message, hint = f"CUDA {plan.cuda} rejects GCC {plan.gcc}.", f"Set gpu.gcc to {cuda.newest_gcc} or older."
        error = InputError("compiler-too-new-for-cuda", message, hint)
        yield ToolchainConflict(error, "gcc", {"gpu": {"gcc": cuda.newest_gcc}})
    if plan.glibc not in cuda.glibcs:
        message = f"CUDA {plan.cuda} does not run on glibc {plan.glibc}."
        yield _no_builder(message, f"Set gpu.glibc to {cuda.glibcs[0]}.")
    unknown = [text for text in plan.architectures if CudaArchitecture.parse(text).name not in cuda.architectures]
    if unknown:
        message = f"CUDA {plan.cuda} cannot compile for {', '.join(unknown)}."
        hint = f"In gpu.architectures, choose from {', '.join(cuda.architectures)}."
        subject = f"compute_{CudaArchitecture.parse(unknown[0]).name}"
        yield ToolchainConflict(InputError("cuda-arch-unsupported", message, hint), subject)


def bundled_driver(facts: BuildFacts) -> Iterator[Finding]:
    for binary in (binary for wheel in facts.wheels for binary in wheel.binaries):
        if any(map(nvidia.is_driver, (binary.original_name, binary.soname or ""))):
            yield Finding.error(
                "driver-bundled",
                f"{binary.path} is part of NVIDIA's driver, which must come from the user's machine. "
                "Keep the project from copying it into the wheel.",
            )


def device_code(facts: BuildFacts) -> Iterator[Finding]:
    binaries = [binary for wheel in facts.wheels for binary in wheel.binaries]
    needed = {library for binary in binaries for library in binary.needed}
    linked = any(
        name.startswith("libcudart") or nvidia.is_driver(name) or nvidia.large_library(name) for name in needed
    )
    kernels = any(binary.device_code for binary in binaries) or any(wheel.has_kernel_files for wheel in facts.wheels)
    if not (linked or kernels):
        yield Finding.error(
            "no-device-code",
            "GPU was asked for, but the wheel has no device code and links to no CUDA library. Turn the project's "
            "CUDA switch on under [gpu] in the recipe, with env, config-settings or cmake.defines.",
        )
        return
    held = list(dict.fromkeys(name for wheel in facts.wheels for name in wheel.architectures))
    needs = f"It needs NVIDIA driver {minimum_driver(facts.lock.variant)} or newer."
    if not held:
        yield Finding.info("gpu-architectures", f"The wheel uses CUDA, and its architectures are not known. {needs}")
        return
    yield Finding.info("gpu-architectures", f"The wheel holds code for {', '.join(held)}. {needs}")
    recipe = facts.lock.recipe
    asked = facts.lock.architectures if recipe.against else recipe.architectures
    compiled = _numbers_of(name for name in held if not name.endswith("+PTX"))
    if missing := [name for name in asked if CudaArchitecture.parse(name).number not in compiled]:
        yield Finding.warning(
            "missing-architectures",
            f"The recipe asks for {', '.join(missing)}, but the project chose its own architectures. Pass it "
            "{architectures} through its own option.",
        )
    if recipe.against and (extra := [name for name in held if _numbers_of([name]).isdisjoint(_numbers_of(asked))]):
        yield Finding.warning(
            "extra-architectures",
            f"The wheel holds code for {', '.join(extra)}, which was not asked for. Some of the project's kernels are "
            "written for those GPUs alone, or come already compiled.",
        )


def _numbers_of(names: Iterable[str]) -> set[int]:
    return {CudaArchitecture.parse(name).number for name in names}
