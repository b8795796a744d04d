"""Chooses the wheel that fits a machine, and explains why the others do not."""

import re
from collections.abc import Iterable, Sequence

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.tags import Tag
from packaging.utils import canonicalize_name, parse_wheel_filename
from packaging.version import Version
from pydantic import BaseModel, Field
from sqlmodel import Session

from wheelyard.core.errors import InputError, list_choices
from wheelyard.core.targets import CPU, minimum_driver
from wheelyard.service.access.principals import Principal
from wheelyard.service.catalogue import catalogue, distributions
from wheelyard.service.catalogue.catalogue import PublishedWheel, WheelFilter
from wheelyard.service.database.queries import list_names_near
from wheelyard.wheels.machines import Machine, MachineDescription, read_machine

# The newest wheels of a channel are tried first. Only if none fits are more of them read.
_CANDIDATES = (1000, 2000)
_MOST_CHANNELS = 10
_MOST_MISFITS = 20


class FitQuestion(MachineDescription):
    distribution: str = Field(max_length=200, examples=["msgpack"])
    channel: str = Field(
        default="",
        max_length=300,
        description="By default `release`, then the most recent channel with a wheel that fits.",
    )


class Misfit(BaseModel, frozen=True):
    wheel: PublishedWheel
    reasons: list[str]


class Fit(BaseModel, frozen=True):
    channel: str
    wheel: PublishedWheel | None
    note: str | None = Field(description="Why no wheel fits, or why a GPU wheel was not chosen.")
    misfits: list[Misfit] = Field(description="The wheels that do not fit, closest first.")


def answer(session: Session, who: Principal, question: FitQuestion, base_url: str) -> Fit:
    """Find the wheel for the machine in `question`. Unless it names a channel, try other channels if none fits."""
    machine = read_machine(question)
    name: str = canonicalize_name(question.distribution.strip())
    channels, _ = distributions.channels_of(session, who, name, question.channel)
    if not channels:
        names = list_names_near(session, distributions.readable_names(who), name)
        raise InputError(
            "unknown-distribution",
            f"No index offers {name!r}. Packages: {names}.",
            "Choose one of those, or queue a build of it.",
        )
    channel = question.channel or channels[0]
    if channel not in channels:
        raise InputError(
            "unknown-channel", f"{name} is not in {channel!r}.", f"Choose one of: {list_choices(channels, channel)}."
        )

    def fit_in(channel: str) -> Fit:
        wanted = WheelFilter(distribution=name, channel=channel, listed_only=True)
        for limit in _CANDIDATES:
            rows, older = catalogue.search_wheels(session, who, wanted, limit)
            found = choose(catalogue.describe_published(session, rows, base_url), machine, channel)
            if found.wheel or not older:
                break
        return found

    first = fit_in(channel)
    others = [] if first.wheel or question.channel else channels[1:_MOST_CHANNELS]
    if elsewhere := next((found for found in map(fit_in, others) if found.wheel), None):
        note = f"No wheel in {channel} fits; this one is from {elsewhere.channel}. {elsewhere.note or ''}"
        return elsewhere.model_copy(update={"note": note.strip()})
    return first


def choose(wheels: Sequence[PublishedWheel], machine: Machine, channel: str) -> Fit:
    """Choose a wheel as pip would within one index. Among variants, the newest CUDA that the driver supports wins."""
    ranks = {tag: rank for rank, tag in reversed(list(enumerate(machine.tags)))}

    def preference(wheel: PublishedWheel) -> tuple[object, ...]:
        _, version, build, tags = parse_wheel_filename(wheel.filename)
        rank = min((ranks[tag] for tag in tags if tag in ranks), default=len(ranks))
        return not version.is_prerelease, version, int(wheel.variant[2:]) if wheel.variant != CPU else 0, -rank, build

    judged = [
        Misfit(wheel=wheel, reasons=_misfit_reasons(wheel, machine))
        for wheel in sorted(wheels, key=preference, reverse=True)
    ]
    best = next((entry.wheel for entry in judged if not entry.reasons), None)
    misfits = sorted((entry for entry in judged if entry.reasons), key=lambda entry: len(entry.reasons))
    note = None
    if best is None:
        note = f"No wheel fits. The nearest is {misfits[0].wheel.filename}. {' '.join(misfits[0].reasons)}"
    elif best.variant == CPU and machine.driver:
        passed_over = next((entry for entry in misfits if entry.wheel.variant != CPU), None)
        note = (
            f"This is a CPU wheel. The nearest GPU wheel does not fit. {passed_over.reasons[0]}"
            if passed_over
            else None
        )
    return Fit(channel=channel, wheel=best, note=note, misfits=misfits[:_MOST_MISFITS])


def _misfit_reasons(wheel: PublishedWheel, machine: Machine) -> list[str]:
    tags = parse_wheel_filename(wheel.filename)[3]
    reasons = []
    if tags.isdisjoint(machine.tags):
        if not {(tag.interpreter, tag.abi) for tag in tags} & {(tag.interpreter, tag.abi) for tag in machine.tags}:
            reasons.append(f"It is for {pythons_of(tags)}, and you have {pythons_of([machine.tags[0]])}.")
        if {tag.platform for tag in tags}.isdisjoint(machine.platforms):
            needed_system = system_of([tag.platform for tag in tags], needed=True)
            reasons.append(f"It needs {needed_system}, and you have {system_of(machine.platforms)}.")
        reasons = reasons or ["Your pip accepts none of its tags."]
    elif not _python_allowed(wheel.requires_python, machine.python):
        reasons.append(f"It requires Python {wheel.requires_python}, and you have {machine.python}.")
    if needed := minimum_driver(wheel.variant):
        if machine.driver is None:
            reasons.append(f"It needs an NVIDIA GPU with driver {needed} or newer, and you named no driver.")
        elif machine.driver < tuple(map(int, needed.split("."))):
            reasons.append(
                f"It needs NVIDIA driver {needed} or newer, and you have {'.'.join(map(str, machine.driver))}."
            )
    if wheel.yanked is not None:
        reasons.append(f"It was yanked: {wheel.yanked or 'no reason was given.'}")
    return reasons


def _python_allowed(requires_python: str | None, python: str) -> bool:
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
