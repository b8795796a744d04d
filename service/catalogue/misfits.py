"""Says why a wheel does not fit a machine."""

import re
from collections.abc import Iterable, Iterator, Sequence

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.tags import Tag
from packaging.utils import parse_wheel_filename
from packaging.version import Version

from wheelyard.core.frameworks import Framework
from wheelyard.core.targets import cuda_of, minimum_driver
from wheelyard.service.catalogue.catalogue import PublishedWheel
from wheelyard.wheels.machines import Machine


def misfit_reasons(wheel: PublishedWheel, machine: Machine) -> list[str]:
    reasons = [*_interpreter_reasons(wheel, machine), *_framework_reasons(wheel.frameworks, machine)]
    if reason := cuda_reason(wheel.variant, wheel.frameworks, machine):
        reasons.append(reason)
    if wheel.yanked is not None:
        reasons.append(f"It was yanked: {wheel.yanked or 'no reason was given.'}")
    return reasons


def _interpreter_reasons(wheel: PublishedWheel, machine: Machine) -> list[str]:
    tags = parse_wheel_filename(wheel.filename)[3]
    if not tags.isdisjoint(machine.tags):
        allowed = python_allowed(wheel.requires_python, machine.python)
        return [] if allowed else [f"It requires Python {wheel.requires_python}, and you have {machine.python}."]
    reasons = []
    if not {(tag.interpreter, tag.abi) for tag in tags} & {(tag.interpreter, tag.abi) for tag in machine.tags}:
        reasons.append(f"It is for {pythons_of(tags)}, and you have {pythons_of([machine.tags[0]])}.")
    if needed := missing_system(wheel, machine):
        reasons.append(f"It needs {needed}, and you have {system_of(machine.platforms)}.")
    return reasons or ["Your pip accepts none of its tags."]


def missing_system(wheel: PublishedWheel, machine: Machine) -> str | None:
    """The system that the wheel needs, if the machine is not one."""
    platforms = [tag.platform for tag in parse_wheel_filename(wheel.filename)[3]]
    return system_of(platforms, needed=True) if set(platforms).isdisjoint(machine.platforms) else None


def _framework_reasons(frameworks: Iterable[Framework], machine: Machine) -> Iterator[str]:
    for framework in frameworks:
        built = f"It is built against {framework.name} {framework.series}"
        if (installed := machine.installed.get(framework.name)) is None:
            yield f"{built}, and you named no version of {framework.name}."
        elif not installed.is_in(framework):
            yield f"{built}, and you have {installed}."


def cuda_reason(variant: str, frameworks: Sequence[Framework], machine: Machine) -> str | None:
    """Why a wheel of this variant cannot use the machine's GPU. The minor versions of one CUDA work together."""
    if (cuda := cuda_of(variant)) is None:
        return None
    used = [machine.installed[each.name] for each in frameworks if each.name in machine.installed]
    needed = minimum_driver(variant)
    if lacking := next((each for each in used if each.without_cuda), None):
        return f"It is for CUDA {cuda}, and your {lacking} is built without CUDA."
    if machine.without_cuda:
        return f"It is for CUDA {cuda}, and you have no CUDA."
    if machine.cuda and machine.cuda.partition(".")[0] != cuda.partition(".")[0]:
        return f"It is for CUDA {cuda}, and you have CUDA {machine.cuda}."
    if needed and machine.driver and Version(machine.driver) < Version(needed):
        return f"It needs NVIDIA driver {needed} or newer, and you have {machine.driver}."
    # A driver runs several major versions, so it does not tell which one a framework has.
    if frameworks and not machine.cuda:
        return f"It is for CUDA {cuda}, and you named no CUDA version."
    if not (machine.cuda or machine.driver):
        return f"It needs an NVIDIA GPU with driver {needed} or newer, and you named no driver."
    return None


def python_allowed(requires_python: str | None, python: str) -> bool:
    try:
        # With no patch level given, assume a current one.
        return Version(python if python.count(".") == 2 else f"{python}.99") in SpecifierSet(requires_python or "")
    except InvalidSpecifier:
        return True


def pythons_of(tags: Iterable[Tag]) -> str:
    """Describe the Python versions that the tags support, such as "Python 3.9+"."""
    tag = max(tags, key=str)
    found = re.fullmatch(r"([a-z]+)([0-9])([0-9]*)", tag.interpreter)
    if found is None:
        return tag.interpreter
    name = {"cp": "Python", "py": "Python", "pp": "PyPy"}.get(found[1], found[1])
    if not found[3]:
        return f"any {name} {found[2]}"
    return f"{name} {found[2]}.{found[3]}" + (
        "+" if tag.abi.startswith("abi3") else "t" if tag.abi.endswith("t") else ""
    )


def system_of(platforms: Sequence[str], *, needed: bool = False) -> str:
    """Describe the system that the platform tags stand for: a machine's or, with `needed`, a wheel's minimum."""
    first = platforms[0]
    found = [match for platform in platforms if (match := re.fullmatch(r"manylinux_2_([0-9]{1,3})_(\w+)", platform))]
    if found:
        minor = (min if needed else max)(int(match[1]) for match in found)
        return f"{found[0][2]} Linux with glibc 2.{minor}" + (" or newer" if needed else "")
    names = {"win": f"Windows ({first.removeprefix('win_')})", "macosx": "macOS", "any": "any system"}
    if any(platform.startswith("musllinux") for platform in platforms):
        return "Linux with musl, as in Alpine"
    return next((name for prefix, name in names.items() if first.startswith(prefix)), first)
