"""What a wheel can be built for."""

import itertools
import re
from collections.abc import Iterable
from dataclasses import astuple, dataclass

from wheelyard.core.errors import InputError
from wheelyard.core.tags import abi_of
from wheelyard.core.toolchains import DEFAULT_CUDA

PYTHONS = ("2.7", "3.5", "3.6", "3.7", "3.8", "3.9", "3.10", "3.11", "3.12", "3.13", "3.14", "3.14t", "3.15")
DEFAULT_PYTHON = "3.12"
LINUX = "linux_x86_64"
WINDOWS = "win_amd64"
PLATFORMS = (LINUX, WINDOWS)
WINDOWS_PYTHONS = ("3.10", "3.11", "3.12", "3.13", "3.14", "3.14t")
CPU = "cpu"

# By CUDA's major version, for any of its minor versions. Before 11, that of the last one.
_MINIMUM_DRIVERS = {"8": "375.26", "9": "396.26", "10": "440.33", "11": "450.80.02", "12": "525", "13": "580"}

_PYTHON_SPELLING = re.compile(r"(?:cpython|python|cp|py)?[ -]?([23])\.?([0-9]{1,2}t?)")
_PLATFORM_SPELLINGS = {
    **dict.fromkeys(("linux", "manylinux", "manylinux_x86_64", "manylinux_2_28_x86_64", LINUX), LINUX),
    **dict.fromkeys(("windows", "win64", "win-64", "win-amd64", WINDOWS), WINDOWS),
}


@dataclass(frozen=True)
class Target:
    python: str
    variant: str = CPU
    platform: str = LINUX

    @property
    def version(self) -> str:
        """Without the `t` of a free-threaded Python."""
        return self.python.removesuffix("t")

    @property
    def free_threaded(self) -> bool:
        return self.python.endswith("t")

    @property
    def python_version(self) -> tuple[int, int]:
        major, minor = self.version.split(".")
        return int(major), int(minor)

    @property
    def python_tag(self) -> str:
        return "cp{}{}".format(*self.python_version)

    @property
    def abi(self) -> str:
        return abi_of(self.python_version, free_threaded=self.free_threaded)

    @property
    def gpu(self) -> bool:
        return self.variant != CPU

    @property
    def windows(self) -> bool:
        return self.platform == WINDOWS

    @property
    def refusal(self) -> InputError | None:
        """Why there is no builder for this mix."""
        if self.windows and self.gpu:
            return InputError(
                "no-gpu-on-windows",
                "A Windows wheel cannot be built with GPU on: there, nvcc works only with Microsoft's compiler, "
                "and Wheelyard builds with MinGW.",
                f"Turn GPU off, or choose the platform {LINUX}.",
            )
        if self.windows and self.python not in WINDOWS_PYTHONS:
            return InputError(
                "unknown-python",
                f"There is no Windows builder for Python {self.python}.",
                f"For Windows, choose one of {', '.join(WINDOWS_PYTHONS)}.",
            )
        return None


def matrix_of(pythons: Iterable[str], variants: Iterable[str], platforms: Iterable[str]) -> list[Target]:
    """A mix that has no builder is left out, unless one of the choices would then get no build at all."""
    mixes = list(itertools.starmap(Target, itertools.product(*map(dict.fromkeys, (pythons, variants, platforms)))))
    possible = [target for target in mixes if not target.refusal]
    served = {choice for target in possible for choice in astuple(target)}
    for target in mixes:
        if (refusal := target.refusal) and not served.issuperset(astuple(target)):
            raise refusal
    return possible


def parse_python(value: object) -> str:
    """Read `3.12`, `cp312` or `python3.12`. A number is refused, since 3.10 and 3.1 are one number."""
    choices = f"Choose one of {', '.join(PYTHONS)}."
    if not isinstance(value, str):
        raise InputError(
            "python-not-text",
            f"The Python version must be text, but {value!r} was sent.",
            f'Put it in quotes, as in "3.10": as a number, 3.10 is the same as 3.1. {choices}',
        )
    match = _PYTHON_SPELLING.fullmatch(value.strip().lower())
    python = f"{match[1]}.{match[2]}" if match else value.strip()
    if python in PYTHONS:
        return python
    if python == "3.1":
        choices = f"If you meant 3.10, quote it: YAML reads a bare 3.10 as 3.1. {choices}"
    elif python.rpartition(".")[0] in PYTHONS:
        choices = f"Leave out the patch level: one wheel serves every {python.rpartition('.')[0]}.x. {choices}"
    raise InputError("unknown-python", f"There is no builder for Python {value[:40]!r}.", choices)


def parse_platform(value: str | None) -> str:
    if value is None:
        return LINUX
    if platform := _PLATFORM_SPELLINGS.get(value.strip().lower()):
        return platform
    raise InputError(
        "unknown-platform",
        f"There is no builder for the platform {value[:40]!r}.",
        f"Choose one of {', '.join(PLATFORMS)}.",
    )


def parse_variant(gpu: bool) -> str:
    """A recipe can still choose another CUDA."""
    return cuda_variant(DEFAULT_CUDA) if gpu else CPU


def cuda_variant(cuda: str) -> str:
    return "cu" + cuda.replace(".", "")


def cuda_of(variant: str) -> str | None:
    return None if variant == CPU else f"{variant[2:-1]}.{variant[-1]}"


def minimum_driver(variant: str) -> str | None:
    return _MINIMUM_DRIVERS.get(variant[2:-1])
