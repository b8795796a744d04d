"""What the pages call variants and targets."""

from collections.abc import Sequence
from typing import Protocol

from wheelyard.core.frameworks import Framework
from wheelyard.core.platforms import NATIVE, SPECS
from wheelyard.core.records import Build
from wheelyard.core.targets import cuda_of


class OfVariant(Protocol):
    """A build or a wheel."""

    @property
    def variant(self) -> str: ...

    @property
    def against(self) -> Sequence[str]: ...


def device_name(variant: str) -> str:
    return f"CUDA {cuda}" if (cuda := cuda_of(variant)) else "CPU"


def framework_names(against: Sequence[str]) -> list[str]:
    return [f"{framework.name} {framework.series}" for framework in map(Framework.parse, against)]


def variant_name(subject: OfVariant) -> str:
    return " · ".join([device_name(subject.variant), *framework_names(subject.against)])


def hardware_name(build: Build) -> str:
    """Its device or, if that is not the usual one, its platform."""
    return device_name(build.variant) if build.platform == NATIVE.name else SPECS[build.platform].title


def target_name(build: Build) -> str:
    return " · ".join([hardware_name(build), *framework_names(build.against)])


def variant_order(subject: OfVariant) -> tuple[float, list[tuple[str, list[int]]]]:
    """A key that puts the CPU first, and torch 2.9 before 2.10."""
    frameworks = map(Framework.parse, subject.against)
    return float(cuda_of(subject.variant) or 0), [(f.name, [*map(int, f.series.split("."))]) for f in frameworks]
