"""How a Windows wheel is built, repaired and tested."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import IO, ClassVar

from wheelyard.core.platforms import WINDOWS_AMD64
from wheelyard.core.records import Finding
from wheelyard.core.targets import Target
from wheelyard.images.layers import Image, LayerRole, locked_layer
from wheelyard.recipes.plans import Plan
from wheelyard.workers.inside.native import linux_machine, windows_machine
from wheelyard.workers.inspection.facts import BuildFacts
from wheelyard.workers.platforms.interface import Platform, RepairRefusal, RepairSetup, Sides, WheelTestRequirements
from wheelyard.workers.platforms.linux.platform import Linux
from wheelyard.workers.platforms.windows import checks
from wheelyard.workers.platforms.windows.cross_build import cross_build_setup
from wheelyard.workers.platforms.windows.wine import wine_command, wine_prefix
from wheelyard.workers.runtime.job_runner import JobRunner
from wheelyard.workers.runtime.job_setup import JobSetup
from wheelyard.workers.runtime.paths import REQUIREMENTS
from wheelyard.workers.sandbox.interface import Mount
from wheelyard.workers.toolchains.interface import Toolchain

_SYSROOT = f"{WINDOWS_AMD64.triplet}/sysroot/usr"
_NOT_FOUND = re.compile(r"FileNotFoundError: Unable to find library: (.{1,200})")


class Windows(Platform):
    spec = WINDOWS_AMD64
    wheel_kind = "Windows"
    markers: ClassVar[Mapping[str, str]] = {
        "os_name": "nt",
        "platform_machine": "AMD64",
        "platform_release": "10",
        "platform_system": "Windows",
        "sys_platform": "win32",
    }
    unsupported_backends: ClassVar[Mapping[str, str]] = dict.fromkeys(("mesonpy", "maturin"), "not-for-windows")
    # Exact versions, because the repair reads delvewheel's private list of Windows's own DLLs.
    repair_requirements = ("delvewheel==1.13.2", "pefile==2024.8.26")
    # Linux's count too: the build may compile tools that run while it does.
    header_folders = (*Linux.header_folders, "Library/include", "Library/include/*", f"{_SYSROOT}/include")
    library_folders = (*Linux.library_folders, "Library/lib", f"{_SYSROOT}/lib")
    test_python = "/tmp/bin/python"

    def wheel_platforms(self, glibc: str) -> Sequence[str]:
        return [self.spec.name]

    def library_files(self, name: str) -> Sequence[str]:
        return [*Linux().library_files(name), f"*{name}*.lib", f"lib{name}.dll.a", f"lib{name.lower()}.a"]

    def sides(self, plan: Plan, is_available: Callable[[str], bool]) -> Sides:
        return Sides(plan, plan.windows_packages, [locked_layer(LayerRole.MINGW)])

    def build_setup(self, target: Target, image: Image) -> JobSetup:
        return cross_build_setup(target, image)

    def is_binary(self, file: IO[bytes], size: int) -> bool:
        """A Linux binary counts too, so that the inspection reports it."""
        for_linux = linux_machine(file, size) == Linux.markers["platform_machine"]
        file.seek(0)
        return for_linux or windows_machine(file) is not None

    def repair_setup(self, image: Image, requirement_wheels: Iterable[str]) -> RepairSetup:
        layers = [layer for layer in image.layers if layer.role in (LayerRole.MINGW, LayerRole.WINDOWS_PACKAGES)]
        tools = (f"{REQUIREMENTS}/{name}" for name in requirement_wheels if name.startswith(("delvewheel-", "pefile-")))
        folders = [f"{layer.prefix}/Library/bin" for layer in layers]
        return RepairSetup("windows_repair", layers, folders, {"PYTHONPATH": ":".join(tools)})

    def excluded_libraries(self, plan: Plan, toolchains: Iterable[Toolchain]) -> dict[str, str | None]:
        return {f"{pattern.lower().removesuffix('.dll')}.dll": None for pattern in plan.repair.exclude}

    def repair_refusal(self, output: str) -> RepairRefusal | None:
        found = _NOT_FOUND.search(output)
        how = "Add its package to windows-packages, or leave it in the source or in /tmp, to have it bundled."
        return RepairRefusal.missing_library(found[1], how) if found else None

    def inspect(self, facts: BuildFacts) -> Iterator[Finding]:
        for wheel in facts.wheels:
            yield from checks.binaries(wheel, facts)
            yield from checks.files(wheel)

    def test_command(self, image: Image) -> list[str]:
        return wine_command(image, "test")

    def test_mounts(self, runner: JobRunner, image: Image, requirements: WheelTestRequirements) -> list[Mount]:
        """Windows's pip installs the requirements under Wine, so the test gets them as wheels."""
        wheels = runner.folders.with_files(requirements.wheel_files())
        return [wine_prefix(runner, image), Mount(wheels, REQUIREMENTS)]
