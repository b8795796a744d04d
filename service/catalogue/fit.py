"""Chooses the wheel that fits a machine, and explains why the others do not."""

from collections.abc import Iterator, Sequence

from packaging.utils import canonicalize_name, parse_wheel_filename
from pydantic import BaseModel, Field
from sqlmodel import Session

from wheelyard.core.errors import InputError, list_choices
from wheelyard.core.targets import cuda_of
from wheelyard.service.access.principals import Principal
from wheelyard.service.catalogue import catalogue, distributions
from wheelyard.service.catalogue.catalogue import PublishedWheel, WheelFilter
from wheelyard.service.catalogue.misfits import misfit_reasons, pythons_of, system_of
from wheelyard.service.catalogue.missing_build import MissingBuild, find_missing_build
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
    note: str | None = Field(description="Why no wheel fits, or what to know about the one that does.")
    misfits: list[Misfit] = Field(description="The wheels that do not fit, closest first.")
    machine: list[str] = Field(default=[], description="What was read from the question, in words.")
    missing: MissingBuild | None = Field(
        default=None, description="The build that would give a wheel that fits, or a newer one, or one for the GPU."
    )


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
            wheels = catalogue.describe_published(session, rows, base_url)
            found = choose(wheels, machine, channel)
            if found.wheel or not older:
                break
        return found.model_copy(update={"missing": find_missing_build(session, who, wheels, machine, found.wheel)})

    first = fit_in(channel)
    others = [] if first.wheel or question.channel else channels[1:_MOST_CHANNELS]
    if elsewhere := next((found for found in map(fit_in, others) if found.wheel), None):
        note = f"No wheel in {channel} fits; this one is from {elsewhere.channel}. {elsewhere.note or ''}"
        return elsewhere.model_copy(update={"note": note.strip(), "missing": first.missing})
    return first


def choose(wheels: Sequence[PublishedWheel], machine: Machine, channel: str) -> Fit:
    """Choose a wheel as pip would within one index. Among variants, the one nearest to the machine's CUDA wins."""
    ranks = {tag: rank for rank, tag in reversed(list(enumerate(machine.tags)))}

    def preference(wheel: PublishedWheel) -> tuple[object, ...]:
        _, version, build, tags = parse_wheel_filename(wheel.filename)
        rank = min((ranks[tag] for tag in tags if tag in ranks), default=len(ranks))
        cuda = cuda_of(wheel.variant)
        variant = bool(cuda), len(wheel.against), _nearness(cuda, machine.cuda)
        return not version.is_prerelease, bool(cuda and machine.cuda), wheel.release, variant, version, -rank, build

    judged = [
        Misfit(wheel=wheel, reasons=misfit_reasons(wheel, machine))
        for wheel in sorted(wheels, key=preference, reverse=True)
    ]
    best = next((entry.wheel for entry in judged if not entry.reasons), None)
    misfits = sorted((entry for entry in judged if entry.reasons), key=lambda entry: len(entry.reasons))
    if not wheels:
        note = f"No wheel fits: {channel} has only an sdist."
    elif best is None:
        note = f"No wheel fits. The nearest is {misfits[0].wheel.filename}. {' '.join(misfits[0].reasons)}"
    else:
        note = " ".join(_cautions(best, misfits, machine))
    return Fit(
        channel=channel,
        wheel=best,
        note=note or None,
        misfits=misfits[:_MOST_MISFITS],
        machine=list(_in_words(machine, wheels)),
    )


def _nearness(cuda: str | None, wanted: str | None) -> tuple[bool, int]:
    """The wanted version is best, then older ones, then newer ones. With none wanted, the newest is best."""
    own, limit = (int((version or "0").replace(".", "")) for version in (cuda, wanted))
    return (True, own) if not wanted or own <= limit else (False, -own)


def _cautions(best: PublishedWheel, misfits: Sequence[Misfit], machine: Machine) -> Iterator[str]:
    cuda = cuda_of(best.variant)
    if not cuda and (machine.driver or machine.cuda or (best.against and not machine.without_cuda)):
        if passed_over := next((entry for entry in misfits if cuda_of(entry.wheel.variant)), None):
            yield f"This is a CPU wheel. The nearest GPU wheel does not fit. {' '.join(passed_over.reasons)}"
        elif machine.cuda:
            yield "This is a CPU wheel. There is no GPU wheel."
    if cuda and machine.cuda and cuda != machine.cuda:
        risk = "may lack a function that it needs" if float(cuda) > float(machine.cuda) else "is compatible"
        yield f"It is built with CUDA {cuda}. You have {machine.cuda}, which {risk}."
    stable = (entry for entry in misfits if entry.wheel.yanked is None and not entry.wheel.release.is_prerelease)
    if newer := next((entry for entry in stable if entry.wheel.release > best.release), None):
        yield f"Version {newer.wheel.release} is newer, but does not fit. {' '.join(newer.reasons)}"
    for installed in (machine.installed[framework.name] for framework in best.frameworks):
        if installed.version.is_prerelease:
            yield f"Your {installed} is not a release, so it may lack symbols that the wheel needs."


def _in_words(machine: Machine, wheels: Sequence[PublishedWheel]) -> Iterator[str]:
    yield pythons_of(machine.tags[:1])
    yield system_of(machine.platforms)
    if machine.cuda:
        yield f"CUDA {machine.cuda}"
    if machine.driver:
        yield f"NVIDIA driver {machine.driver}"
    relevant = {framework.name for wheel in wheels for framework in wheel.frameworks}
    yield from (str(each) for each in machine.installed.values() if each.name in relevant)
