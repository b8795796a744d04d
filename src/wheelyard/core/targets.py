"""What a wheel can be built for."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

from wheelyard.core.errors import InputError
from wheelyard.core.frameworks import Framework
from wheelyard.core.platforms import NATIVE, SPECS, PlatformSpec
from wheelyard.core.tags import abi_of
from wheelyard.core.toolchains import CUDAS, DEFAULT_CUDA, USUAL_CUDAS

DEFAULT_PYTHON = "3.12"
PYTHONS = NATIVE.pythons
LINUX = NATIVE.name
PLATFORMS = tuple(SPECS)
ANY_PLATFORM = f"{', '.join(PLATFORMS[:-1])} or {PLATFORMS[-1]}"
CPU = "cpu"

# The oldest NVIDIA driver for each major version of CUDA. Before CUDA 11, it is that of the last minor version.
_MINIMUM_DRIVERS = {"8": "375.26", "9": "396.26", "10": "440.33", "11": "450.80.02", "12": "525", "13": "580"}

_PYTHON_SPELLING = re.compile(r"(?:cpython|python|cp|py)?[ -]?([23])\.?([0-9]{1,2}t?)")
_PLATFORM_SPELLINGS = {spelling: spec.name for spec in SPECS.values() for spelling in (spec.name, *spec.spellings)}


@dataclass(frozen=True)
class Target:
    python: str
    # The name of its index: `cpu` or a CUDA version, then each framework, as in `cu128-torch2.11`.
    variant: str = CPU
    platform: str = LINUX
    # The CUDA version that the request named. With GPU on and none named, the recipe chooses.
    named_cuda: str | None = None
    # Its frameworks, as in `torch==2.11`, in the order of their names.
    against: tuple[str, ...] = ()

    @classmethod
    def of(cls, python: str, device: bool | str, platform: str = LINUX, against: tuple[str, ...] = ()) -> Self:
        """`device` is a CUDA version, or else whether GPU is on."""
        named = device if isinstance(device, str) else None
        return cls(python, variant_of(named or (DEFAULT_CUDA if device else None), against), platform, named, against)

    @property
    def frameworks(self) -> list[Framework]:
        return [Framework.parse(text) for text in self.against]

    @property
    def may_be_skipped(self) -> bool:
        """Whether it is a cell of a grid, some of whose combinations are expected to be impossible."""
        return bool(self.named_cuda or self.against)

    @property
    def version(self) -> str:
        """The Python version, without the `t` that marks a free-threaded one."""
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
        return cuda_of(self.variant) is not None

    @property
    def spec(self) -> PlatformSpec:
        return SPECS[self.platform]

    @property
    def refusal(self) -> InputError | None:
        """The reason why this combination cannot be built, or None if it can."""
        spec = self.spec
        if self.gpu and spec.gpu_refusal:
            return InputError(*spec.gpu_refusal, f"Turn GPU off, or choose the platform {LINUX}.")
        if self.python not in spec.pythons:
            return InputError(
                "unknown-python",
                f"There is no {spec.title} builder for Python {self.python}.",
                f"For {spec.title}, choose one of {', '.join(spec.pythons)}.",
            )
        return None


def parse_python(value: object) -> str:
    """Read `3.12`, `cp312` or `python3.12`. A number is refused, because 3.10 equals 3.1."""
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


def cuda_version_in(text: str) -> str | None:
    """Read `12.8`, `12.8.1`, `cu128` or `cuda12.8`. A bare major version is Wheelyard's usual one of that series."""
    spelled = re.sub(r"^cu(da)?[ -]?", "", text.strip().lower())
    found = re.fullmatch(r"([89]|1[0-9])(?:\.([0-9])(?:\.[0-9]{1,3})?|([0-9]))", spelled)
    return f"{found[1]}.{found[2] or found[3]}" if found else USUAL_CUDAS.get(spelled)


def parse_cuda(value: object) -> str:
    choices = f"Choose from {', '.join(CUDAS)}."
    if not isinstance(value, str):
        message = f"The CUDA version must be text, but {str(value)[:40]} was sent."
        raise InputError("unknown-cuda", message, f'Put it in quotes, as in "{DEFAULT_CUDA}". {choices}')
    if (version := cuda_version_in(value)) not in CUDAS:
        raise InputError("unknown-cuda", f"There is no builder with CUDA {value[:40]!r}.", choices)
    return version


def variant_of(cuda: str | None, against: Iterable[str] = ()) -> str:
    device = "cu" + cuda.replace(".", "") if cuda else CPU
    return "-".join([device, *(Framework.parse(text).label for text in against)])


def cuda_of(variant: str) -> str | None:
    device = variant.partition("-")[0]
    return None if device == CPU else f"{device[2:-1]}.{device[-1]}"


def minimum_driver(variant: str) -> str | None:
    return _MINIMUM_DRIVERS.get((cuda_of(variant) or "").partition(".")[0])
