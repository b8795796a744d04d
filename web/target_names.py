"""What the pages call builds, variants and targets."""

from collections.abc import Sequence
from typing import Protocol

from wheelyard.core.frameworks import Framework
from wheelyard.core.platforms import NATIVE, SPECS
from wheelyard.core.records import Build, Task
from wheelyard.core.targets import cuda_of


class OfVariant(Protocol):
    """A build or a wheel."""

    @property
    def variant(self) -> str: ...

    @property
    def against(self) -> Sequence[str]: ...


def is_for_wheelhouse(build: Build) -> bool:
    """Such a build has no project that users can see, and its `ref` is its package or its file."""
    return build.task in (Task.WHEELHOUSE, Task.PACKAGE)


def build_name(build: Build) -> str:
    if build.task is Task.WHEELHOUSE:
        return f"Resolve and test {build.ref}"
    return (build.ref or "").replace("==", " ") if build.task is Task.PACKAGE else build.project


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
