"""The facts about each platform, as data that every layer may read. `workers/platforms/` has the behaviour."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Literal

PYTHONS = ("2.7", "3.5", "3.6", "3.7", "3.8", "3.9", "3.10", "3.11", "3.12", "3.13", "3.14", "3.14t", "3.15")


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

    # The roles of the layers that hold its Python, the recipe's libraries and its cross compiler.
    python_layer: str
    libraries_layer: str
    cross_layers: tuple[str, ...] = ()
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
    # Shown on the page of each of its wheels.
    limits: str = ""

    @property
    def is_cross_compiled(self) -> bool:
        return bool(self.cross_layers)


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

SPECS = {spec.name: spec for spec in (LINUX_X86_64, WINDOWS_AMD64)}
# The platform that builder images run on, and the default for wheels.
NATIVE = LINUX_X86_64


def spec_of_wheel(filename: str) -> PlatformSpec | None:
    """Return the platform that a wheel is tagged for, or None if it is for any platform or an unknown one."""
    tags = filename.removesuffix(".whl").rpartition("-")[2].split(".")
    return next((spec for spec in SPECS.values() for tag in tags if fnmatchcase(tag, spec.wheel_tags)), None)
