"""Sorts a recipe's packages into libraries, which must be Arm's, and tools, which run natively."""

from collections.abc import Callable
from typing import cast

from wheelyard.core.platforms import LINUX_AARCH64, Emulation
from wheelyard.core.toolchains import DEFAULT_GCC
from wheelyard.images.layers import LayerRole, locked_layer
from wheelyard.recipes.plans import Plan, subject_of
from wheelyard.workers.platforms.interface import Sides
from wheelyard.workers.tables import providers
from wheelyard.workers.toolchains.registry import TOOLCHAINS

EMULATION = cast(Emulation, LINUX_AARCH64.emulation)
_FORTRAN = ("gfortran", "fortran-compiler")


def sides_of(plan: Plan, is_available: Callable[[str], bool]) -> Sides:
    specs = [spec for spec in plan.packages if subject_of("packages", spec) not in _FORTRAN]
    libraries = [spec for spec in specs if _is_library(spec, is_available)]
    tools = tuple(spec for spec in specs if spec not in libraries)
    gcc = "fortran" if len(specs) < len(plan.packages) else min(EMULATION.gccs, key=lambda each: _distance(each, plan))
    names = [f"{LayerRole.ARM_COMPILER}-{gcc}-{plan.glibc}", f"{LayerRole.ARM_SYSTEM}-{plan.glibc}"]
    return Sides(
        plan.model_copy(update={"packages": tools, "gcc": DEFAULT_GCC, "glibc": EMULATION.host_glibc}),
        libraries,
        [locked_layer(name) for name in (*names, LayerRole.ARM_LIBRARIES, LayerRole.QEMU)],
    )


def _distance(gcc: str, plan: Plan) -> int:
    return abs(int(gcc) - int(plan.gcc))


def _is_library(spec: str, is_available: Callable[[str], bool]) -> bool:
    """A package that the tables do not know is taken for Arm if it can be: its programs still run, under qemu."""
    name = subject_of("packages", spec) or ""
    if provider := providers.of_package(name):
        return not provider.is_tool or (not provider.tools and is_available(spec))
    ours = (package.name for role in (LayerRole.SHELL, LayerRole.TOOLS) for package in locked_layer(role).packages)
    return not (any(each.owns(name) for each in TOOLCHAINS) or name in ours) and is_available(spec)
