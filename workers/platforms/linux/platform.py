"""How a Linux wheel is built, repaired and tested."""

from collections.abc import Iterable, Mapping, Sequence
from typing import IO, ClassVar

from wheelyard.core.platforms import LINUX_X86_64
from wheelyard.core.tags import manylinux_platforms
from wheelyard.core.targets import Target
from wheelyard.images.layers import BASH, Image, LayerRole
from wheelyard.recipes.plans import Plan
from wheelyard.workers.inside.native import linux_machine
from wheelyard.workers.platforms.interface import Platform, RepairRefusal, RepairSetup, WheelTestRequirements
from wheelyard.workers.platforms.linux.refusals import refusal_in
from wheelyard.workers.runtime.job_runner import JobRunner
from wheelyard.workers.runtime.job_setup import JobSetup
from wheelyard.workers.runtime.paths import SCRIPT_FOLDER
from wheelyard.workers.sandbox.interface import Mount
from wheelyard.workers.toolchains.interface import Toolchain

_SYSROOT = f"{LINUX_X86_64.triplet}/sysroot/usr"


class Linux(Platform):
    spec = LINUX_X86_64
    wheel_kind = "manylinux"
    markers: ClassVar[Mapping[str, str]] = {
        "os_name": "posix",
        "platform_machine": "x86_64",
        "platform_release": "4.18.0",
        "platform_system": "Linux",
        "sys_platform": "linux",
    }
    header_folders = ("include", "include/*", f"{_SYSROOT}/include")
    library_folders = ("lib", "lib/stubs", f"{_SYSROOT}/lib64")
    test_python = "/tmp/venv/bin/python"

    def wheel_platforms(self, glibc: str) -> Sequence[str]:
        return manylinux_platforms(int(glibc.split(".")[1]), self.markers["platform_machine"])

    def library_files(self, name: str) -> Sequence[str]:
        return [f"lib{name}.so", f"lib{name}.a"]

    def build_setup(self, target: Target, image: Image) -> JobSetup:
        python, added = image.layer(LayerRole(self.spec.python_layer)).prefix, [layer.prefix for layer in image.added]
        name = f"python{target.python}" + ("m" if (3,) < target.python_version < (3, 8) else "")
        search_paths = {
            "CMAKE_PREFIX_PATH": ":".join(map(str, added)),
            "PKG_CONFIG_PATH": ":".join(f"{prefix}/{part}/pkgconfig" for prefix in added for part in ("lib", "share")),
        }
        return JobSetup(
            env=search_paths if added else {},
            placeholders={"python_include": f"{python}/include/{name}", "python_library": f"{python}/lib/lib{name}.so"},
            # Searched after the project's own folders and the compiler's, as /usr/include would be.
            cflags=[flag for prefix in added for flag in ("-idirafter", f"{prefix}/include")],
            ldflags=[flag for prefix in added for flag in (f"-B{prefix}/lib", f"-Wl,-rpath,{prefix}/lib")],
        )

    def is_binary(self, file: IO[bytes], size: int) -> bool:
        return linux_machine(file, size) == self.markers["platform_machine"]

    def repair_setup(self, image: Image, requirement_wheels: Iterable[str]) -> RepairSetup:
        return RepairSetup("repair", image.own_layers, [f"{layer.prefix}/lib" for layer in image.added])

    def excluded_libraries(self, plan: Plan, toolchains: Iterable[Toolchain]) -> dict[str, str | None]:
        excluded = {glob: folder for each in toolchains for glob, folder in each.excluded_libraries(plan).items()}
        for pattern in plan.repair.exclude:
            # auditwheel matches whole sonames, so libfoo.so alone would miss libfoo.so.5.
            for glob in (pattern, f"{pattern}.*" if ".so" in pattern else f"{pattern}.so*"):
                excluded.setdefault(glob)
        return excluded

    def repair_refusal(self, output: str) -> RepairRefusal | None:
        return refusal_in(output)

    def test_command(self, image: Image) -> list[str]:
        return [BASH, f"{SCRIPT_FOLDER}/test.sh", str(image.python)]

    def test_mounts(self, runner: JobRunner, image: Image, requirements: WheelTestRequirements) -> list[Mount]:
        return requirements.installed()
