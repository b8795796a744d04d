"""The facts about each platform, as data that every layer may read. `workers/platforms/` has the behaviour."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Literal

PYTHONS = ("2.7", "3.5", "3.6", "3.7", "3.8", "3.9", "3.10", "3.11", "3.12", "3.13", "3.14", "3.14t", "3.15")


@dataclass(frozen=True, kw_only=True)
class Emulation:
    """A Linux on another processor. Its image has cross compilers, poses as that machine, and runs the rest in qemu."""

    # As `uname -m` prints it, and the processor that qemu emulates.
    machine: str
    processor: str
    # Its dynamic loader, and the flags of its libraries in ld.so.cache.
    loader: str
    loader_cache_flags: int
    rust_target: str
    gccs: tuple[str, ...]
    # The glibc of the image's x86-64 programs, whatever the wheel's is. qemu needs it.
    host_glibc: str = "2.28"


@dataclass(frozen=True, kw_only=True)
class PlatformSpec:
    # The value of `--platform`, the other spellings that it accepts, and the name shown to people.
    name: str
    spellings: tuple[str, ...]
    title: str
    pythons: tuple[str, ...]
    # A glob for the platform tags of its wheels.
    wheel_tags: str
    # The shell in which its users paste commands, and for which its projects write scripts.
    shell: Literal["sh", "cmd"] = "sh"
    # The end of cibuildwheel's build identifiers, and its table under [tool.cibuildwheel].
    cibuildwheel_identifier: str
    cibuildwheel_table: str
    # Its name for uv's --python-platform.
    uv_platform: str

    conda_subdir: str
    # What the conda solver may assume of the system. `{glibc}` stands for the recipe's choice.
    virtual_packages: Mapping[str, str]
    # The GNU triplet that its compilers' names start with.
    triplet: str

    # The roles of the layers that hold its Python and the recipe's libraries, and of the others that each build needs.
    python_layer: str
    libraries_layer: str
    cross_layers: tuple[str, ...] = ()
    emulation: Emulation | None = None
    # For an emulated Linux: each native role, and the role of the layer that is the same thing for this platform.
    stand_ins: Mapping[str, str] = field(default_factory=dict)
    # The recipe key that lists libraries for it, and where a build finds them.
    libraries_key: str
    libraries_folder: str
    # The image that tests its wheels: its kind, and its layers other than Python.
    test_image: str
    test_layers: tuple[str, ...]

    # The error's code and message, if it has no GPU builds.
    gpu_refusal: tuple[str, str] | None = None
    allows_own_image: bool = True
    # Patterns of headers that no package can supply on it, each with what to do instead.
    absent_headers: Mapping[str, str] = field(default_factory=dict)
    # What a recipe can add to `cflags` to use newer processors.
    newer_processors: str = "-march=x86-64-v3"
    # Shown on the page of each of its wheels.
    limits: str = ""

    @property
    def machine(self) -> str:
        """What `uname -m` prints in its builds."""
        return self.triplet.partition("-")[0]

    @property
    def is_cross_compiled(self) -> bool:
        return bool(self.cross_layers)

    @property
    def is_linux(self) -> bool:
        """Whether a project's scripts and `packages` for Linux apply to it."""
        return "__linux" in self.virtual_packages


LINUX_X86_64 = PlatformSpec(
    name="linux_x86_64",
    spellings=("linux", "manylinux", "manylinux_x86_64", "manylinux_2_28_x86_64"),
    title="Linux",
    pythons=PYTHONS,
    wheel_tags="*linux*_x86_64",
    cibuildwheel_identifier="manylinux_x86_64",
    cibuildwheel_table="linux",
    uv_platform="x86_64-unknown-linux-gnu",
    conda_subdir="linux-64",
    virtual_packages={"__glibc": "{glibc}", "__linux": "4.18", "__unix": "0"},
    triplet="x86_64-conda-linux-gnu",
    python_layer="python",
    libraries_layer="packages",
    libraries_key="packages",
    libraries_folder="/usr/local",
    test_image="bare",
    test_layers=("system-{glibc}", "libraries", "shell"),
)

LINUX_AARCH64 = PlatformSpec(
    name="linux_aarch64",
    spellings=("aarch64", "arm64", "linux_arm64", "linux/arm64", "manylinux_aarch64", "manylinux_2_28_aarch64"),
    title="Linux on Arm",
    pythons=("3.9", "3.10", "3.11", "3.12", "3.13", "3.14", "3.14t"),
    wheel_tags="*linux*_aarch64",
    cibuildwheel_identifier="manylinux_aarch64",
    cibuildwheel_table="linux",
    uv_platform="aarch64-unknown-linux-gnu",
    conda_subdir="linux-aarch64",
    virtual_packages=LINUX_X86_64.virtual_packages,
    triplet="aarch64-conda-linux-gnu",
    python_layer="arm_python",
    libraries_layer="arm_packages",
    cross_layers=("qemu", "arm_system", "arm_libraries", "arm_compiler"),
    emulation=Emulation(
        machine="aarch64",
        # Graviton2's. qemu's default has pointer authentication, which is slow to emulate.
        processor="neoverse-n1",
        loader="ld-linux-aarch64.so.1",
        loader_cache_flags=0x0A03,
        rust_target="aarch64-unknown-linux-gnu",
        gccs=("14", "15"),
    ),
    stand_ins={
        role: f"arm_{role}" for role in ("system", "libraries", "compiler", "newer_runtime", "packages", "python")
    },
    libraries_key="packages",
    libraries_folder="/usr/local",
    test_image="bare-arm",
    test_layers=("system-2.28", "shell", "qemu", "arm_system-{glibc}", "arm_libraries"),
    gpu_refusal=(
        "no-gpu-on-arm",
        "An Arm wheel cannot be built with GPU on: the conda channel that Wheelyard's toolchains were pinned from has "
        "neither a CUDA cross compiler nor CUDA's libraries for Arm servers.",
    ),
    allows_own_image=False,
    absent_headers={
        r"(?:\w*mmintrin|x86intrin|cpuid)\.h": "Put the code that needs it under #ifdef __x86_64__.",
    },
    newer_processors="-march=armv8.2-a",
    limits="It was cross-compiled on x86-64 and tested under qemu, not on an Arm processor. qemu keeps the stricter "
    "memory ordering of x86-64 and its 4 KiB pages, so faults that depend on either do not show.",
)

WINDOWS_AMD64 = PlatformSpec(
    name="win_amd64",
    spellings=("windows", "win64", "win-64", "win-amd64"),
    title="Windows",
    pythons=("3.10", "3.11", "3.12", "3.13", "3.14", "3.14t"),
    wheel_tags="win_amd64",
    shell="cmd",
    cibuildwheel_identifier="win_amd64",
    cibuildwheel_table="windows",
    uv_platform="x86_64-pc-windows-msvc",
    conda_subdir="win-64",
    virtual_packages={"__win": "10"},
    triplet="x86_64-w64-mingw32",
    python_layer="windows_python",
    libraries_layer="windows_packages",
    cross_layers=("mingw",),
    libraries_key="windows-packages",
    libraries_folder="/opt/wheelyard/windows_packages/Library",
    test_image="wine",
    test_layers=("system-wine", "shell", "wine"),
    gpu_refusal=(
        "no-gpu-on-windows",
        "A Windows wheel cannot be built with GPU on: on Windows, nvcc works only with Microsoft's compiler, "
        "and Wheelyard builds with MinGW.",
    ),
    allows_own_image=False,
    absent_headers={
        r"(?:(?:sys|linux|arpa|netinet|net)/[\w/]+|dlfcn|netdb|poll|pwd|grp|termios|syslog|endian)\.h": (
            "Put the code that needs it under #ifndef _WIN32."
        )
    },
    limits="It was built on Linux with MinGW-w64 and tested under Wine, not on Windows. Its C++ code cannot link to "
    "C++ libraries that were built with Microsoft's compiler, such as Paddle's. There are no Windows wheels for a "
    "Python before 3.10, or with GPU on.",
)

SPECS = {spec.name: spec for spec in (LINUX_X86_64, LINUX_AARCH64, WINDOWS_AMD64)}
# The platform that builder images run on, and the default for wheels.
NATIVE = LINUX_X86_64


def spec_of_wheel(filename: str) -> PlatformSpec | None:
    """Return the platform that a wheel is tagged for, or None if it is for any platform or an unknown one."""
    tags = filename.removesuffix(".whl").rpartition("-")[2].split(".")
    return next((spec for spec in SPECS.values() for tag in tags if fnmatchcase(tag, spec.wheel_tags)), None)
