"""What a wheel can be built for."""

import re
from dataclasses import dataclass

from wheelyard.core.errors import InputError

PYTHONS = ("3.9", "3.10", "3.11", "3.12", "3.13", "3.14", "3.15")
DEFAULT_PYTHON = "3.12"
LINUX = "linux_x86_64"
PLATFORMS = (LINUX,)
CPU = "cpu"

# By CUDA's major version, for any of its minor versions.
_MINIMUM_DRIVERS = {"11": "450.80.02", "12": "525", "13": "580"}

_PYTHON_SPELLING = re.compile(r"(?:cpython|python|cp|py)?[ -]?([23])\.?([0-9]{1,2})")
_LINUX_SPELLINGS = {"linux", "manylinux", "manylinux_x86_64", "manylinux_2_28_x86_64", LINUX}


@dataclass(frozen=True)
class Target:
    python: str
    variant: str = CPU
    platform: str = LINUX

    @property
    def python_version(self) -> tuple[int, int]:
        major, minor = self.python.split(".")
        return int(major), int(minor)

    @property
    def abi(self) -> str:
        return "cp{}{}".format(*self.python_version)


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
    if value is None or value.strip().lower() in _LINUX_SPELLINGS:
        return LINUX
    raise InputError(
        "unknown-platform",
        f"There is no builder for the platform {value[:40]!r}.",
        f"Choose one of {', '.join(PLATFORMS)}.",
    )


def parse_variant(gpu: bool) -> str:
    if gpu:
        raise InputError("no-gpu-builder", "This version has no CUDA builder image.", "Build with GPU off.")
    return CPU


def minimum_driver(variant: str) -> str | None:
    return _MINIMUM_DRIVERS.get(variant[2:4])


def refuse_verification(verify: bool) -> None:
    if verify:
        raise InputError(
            "no-verification",
            "This version cannot verify a wheel by itself.",
            "Run `wheelyard build --no-cache` twice and compare the SHA-256.",
        )
