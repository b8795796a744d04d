"""How an Arm wheel differs from an x86-64 one in its build, repair and test."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import IO, ClassVar

from wheelyard.core.platforms import LINUX_AARCH64
from wheelyard.core.records import Finding
from wheelyard.core.targets import Target
from wheelyard.images.layers import Image, LayerRole
from wheelyard.recipes.plans import Plan
from wheelyard.workers.inside.native import linux_machine
from wheelyard.workers.inspection.facts import BuildFacts
from wheelyard.workers.platforms.arm import checks
from wheelyard.workers.platforms.arm.posing import preloaded_libraries, python_disguise
from wheelyard.workers.platforms.arm.sides import EMULATION, sides_of
from wheelyard.workers.platforms.interface import Sides
from wheelyard.workers.platforms.linux.platform import Linux
from wheelyard.workers.runtime.job_runner import JobRunner
from wheelyard.workers.runtime.job_setup import JobSetup
from wheelyard.workers.runtime.paths import SCRIPT_FOLDER
from wheelyard.workers.sandbox.interface import Mount

_SYSROOT = f"{LINUX_AARCH64.triplet}/sysroot/usr"
_POSING = f"{SCRIPT_FOLDER}/posing"


class Arm(Linux):
    spec = LINUX_AARCH64
    markers: ClassVar[Mapping[str, str]] = {**Linux.markers, "platform_machine": EMULATION.machine}
    header_folders = ("include", "include/*", f"{_SYSROOT}/include")
    library_folders = ("lib", "lib/stubs", f"{_SYSROOT}/lib64")

    def sides(self, plan: Plan, is_available: Callable[[str], bool]) -> Sides:
        return sides_of(plan, is_available)

    def job_mounts(self, runner: JobRunner, builder: Image) -> list[Mount]:
        return [preloaded_libraries(runner, builder, EMULATION), *python_disguise(runner, builder)]

    def build_setup(self, target: Target, image: Image) -> JobSetup:
        return super().build_setup(target, image) + JobSetup(
            env={"PYTHONPATH": _POSING, "WHEELYARD_POSING": _POSING, "WHEELYARD_EMULATED_PYTHON": _python_in(image)},
            # A native compiler adds this by itself.
            ldflags=[f"-Wl,-rpath,{image.layer(LayerRole.ARM_COMPILER).prefix}/lib"],
            wrappers={"before_compiler": "for_arm.sh"},
        )

    def is_binary(self, file: IO[bytes], size: int) -> bool:
        """An x86-64 binary counts too, so that the inspection reports it."""
        return linux_machine(file, size) is not None

    def inspect(self, facts: BuildFacts) -> Iterator[Finding]:
        yield from checks.flags(facts.report)
        for wheel in facts.wheels:
            yield from checks.binaries(wheel)

    def test_command(self, image: Image) -> list[str]:
        return [*super().test_command(image), _python_in(image)]

    def inspect_test(self) -> Iterable[Finding]:
        return [Finding.info("emulated", "The wheel was tested under qemu on x86-64, not on an Arm processor.")]


def _python_in(image: Image) -> str:
    return f"{image.layer(LayerRole.ARM_PYTHON).prefix}/bin/python"
