"""Works out the build that would give a machine its wheel."""

from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import Any

from pydantic import BaseModel, Field
from sqlmodel import Session, col, select

from wheelyard.core.platforms import SPECS, PlatformSpec, spec_of_wheel
from wheelyard.core.records import Problem, Status, Task
from wheelyard.core.targets import Target, cuda_of
from wheelyard.core.toolchains import CUDAS
from wheelyard.service.access.principals import Principal, Role
from wheelyard.service.catalogue.catalogue import PublishedWheel
from wheelyard.service.catalogue.misfits import (
    cuda_reason,
    misfit_reasons,
    missing_system,
    python_allowed,
    system_of,
)
from wheelyard.service.database.tables import BuildRow
from wheelyard.wheels.machines import Machine

# How many of a project's newest builds are searched for an earlier try.
_RECENT_BUILDS = 256


class EarlierBuild(BaseModel, frozen=True):
    id: int
    status: Status
    error: Problem | None


class MissingBuild(BaseModel, frozen=True):
    version: str = Field(description="The newest version, whose ref it builds.")
    variant: str | None = None
    against: list[str] = []
    request: dict[str, Any] | None = Field(
        default=None, description="The body for `POST /builds`. Null if there is an obstacle."
    )
    obstacle: str | None = Field(default=None, description="Why no build can give that wheel.")
    earlier: EarlierBuild | None = Field(default=None, description="The last such build, unless it succeeded.")
    allowed: bool = Field(default=False, description="Whether the caller may queue it.")


class _Obstacle(Exception):  # noqa: N818
    """Its text says why no build can give the wheel."""


def find_missing_build(
    session: Session, who: Principal, wheels: Sequence[PublishedWheel], machine: Machine, best: PublishedWheel | None
) -> MissingBuild | None:
    """Return None if `best` is of the newest version and, where a build could use the GPU, of no newer CUDA."""
    offered = [wheel for wheel in wheels if wheel.yanked is None]
    if not offered:
        return None
    release = max((wheel.release for wheel in offered), key=lambda version: (not version.is_prerelease, version))
    newest = [wheel for wheel in offered if wheel.release == release]
    model = min(newest, key=lambda wheel: (not wheel.against, len(misfit_reasons(wheel, machine)), -wheel.build_id))
    cuda = _cuda_for(model, offered, machine)
    if best and best.release >= release and (not cuda or 0 < float(cuda_of(best.variant) or 0) <= float(cuda)):
        return None
    try:
        has_cpu_builds = any(not cuda_of(wheel.variant) for wheel in newest)
        if cuda and has_cpu_builds and not (best and best.release >= release) and _platform_of(machine).gpu_refusal:
            cuda = None  # a CPU wheel is better than none
        target = _target_for(model, newest, machine, cuda)
    except _Obstacle as obstacle:
        return MissingBuild(version=str(release), obstacle=str(obstacle))
    origin = session.get_one(BuildRow, model.build_id)
    # It names every axis, so that the project's [matrix] adds none.
    request = {"project": model.project, "ref": origin.ref and (origin.ref_namespace or "") + origin.ref}
    axes = {"python": target.python, "platform": target.platform, "against": list(target.against)}
    return MissingBuild(
        version=str(release),
        variant=target.variant,
        against=list(target.against),
        request=request | axes | ({"cuda": cuda} if cuda else {"gpu": False}),
        earlier=_earlier_build(session, origin, target),
        allowed=who.may(Role.BUILD, origin.project_id),
    )


def _cuda_for(model: PublishedWheel, wheels: Sequence[PublishedWheel], machine: Machine) -> str | None:
    """A project with no GPU wheel and no framework gets no GPU build, whatever the machine has."""
    if machine.cuda and any(wheel.against or cuda_of(wheel.variant) for wheel in wheels):
        used = (machine.installed.get(framework.name) for framework in model.frameworks)
        if any(each and each.without_cuda for each in used):
            return None
        no_newer = (each for each in CUDAS if int(float(machine.cuda)) <= float(each) <= float(machine.cuda))
        return max(no_newer, key=float, default=machine.cuda)
    usable = (cuda_of(wheel.variant) for wheel in wheels if not cuda_reason(wheel.variant, model.frameworks, machine))
    return max(filter(None, usable), key=float, default=None)


def _target_for(model: PublishedWheel, newest: Sequence[PublishedWheel], machine: Machine, cuda: str | None) -> Target:
    if unnamed := [framework.name for framework in model.frameworks if framework.name not in machine.installed]:
        raise _Obstacle(f"Name your version of {' and '.join(unnamed)}: each wheel works with one series only.")
    for framework in model.frameworks:
        if len((installed := machine.installed[framework.name]).version.release) <= framework.series.count("."):
            raise _Obstacle(f"Name your version more exactly than {installed}, as in {framework}.")
    spec = _platform_of(machine)
    on_platform = [missing_system(wheel, machine) for wheel in newest if spec_of_wheel(wheel.filename) == spec]
    if on_platform and all(on_platform):
        raise _Obstacle(f"A new wheel would need {on_platform[0]} too, unless the project's recipe is changed.")
    if not python_allowed(model.requires_python, machine.python):
        raise _Obstacle(f"It requires Python {model.requires_python}.")
    if not machine.tags[0].interpreter.startswith("cp"):
        raise _Obstacle("There are builders for CPython only.")
    if cuda and cuda not in CUDAS:
        raise _Obstacle(f"There is no builder with CUDA {cuda}, only with {', '.join(CUDAS)}.")
    python = ".".join(machine.python.split(".")[:2]) + "t" * machine.tags[0].abi.endswith("t")
    against = tuple(str(machine.installed[each.name].series_like(each)) for each in model.frameworks)
    target = Target.of(python, cuda or False, spec.name, against)
    if target.refusal:
        raise _Obstacle(target.refusal.message)
    if reason := cuda_reason(target.variant, target.frameworks, machine):
        raise _Obstacle(f"A wheel for CUDA {cuda} would not fit either. {reason}")
    return target


def _platform_of(machine: Machine) -> PlatformSpec:
    if not any(platform.startswith("musllinux") for platform in machine.platforms):
        for spec in SPECS.values():
            if any(fnmatchcase(platform, spec.wheel_tags) for platform in machine.platforms):
                return spec
    raise _Obstacle(f"There is no builder for {system_of(machine.platforms)}.")


def _earlier_build(session: Session, origin: BuildRow, target: Target) -> EarlierBuild | None:
    recent = select(BuildRow.id, BuildRow.ref, BuildRow.python, BuildRow.variant).add_columns(col(BuildRow.platform))
    recent = recent.where(col(BuildRow.task) == Task.BUILD, col(BuildRow.project_id) == origin.project_id)
    for build_id, *cell in session.execute(recent.order_by(col(BuildRow.id).desc()).limit(_RECENT_BUILDS)).all():
        if cell == [origin.ref, target.python, target.variant, target.platform]:
            row = session.get_one(BuildRow, build_id)
            return None if row.status == Status.SUCCEEDED else EarlierBuild.model_validate(row, from_attributes=True)
    return None
