"""The state of the service at a glance."""

import shutil

from pydantic import BaseModel, Field
from sqlalchemy import bindparam
from sqlalchemy.orm import aliased
from sqlmodel import Session, col, func, select

from wheelyard.core.records import Status, Task
from wheelyard.core.settings import Settings
from wheelyard.service.access.principals import Principal
from wheelyard.service.database.queries import IsAmong, NamePage, PageSize
from wheelyard.service.database.summaries import TotalRow
from wheelyard.service.database.tables import BuildRow, ProjectRow
from wheelyard.service.fleet.heartbeats import WorkerState, describe_workers
from wheelyard.service.projects.registration import project_names

RECENT_BUILDS = 30

_finished = aliased(BuildRow)
_LAST_FINISHED = (
    select(_finished.id)
    .where(_finished.task == Task.BUILD, _finished.project_id == ProjectRow.id, col(_finished.finished_at).is_not(None))
    .order_by(col(_finished.finished_at).desc())
    .limit(RECENT_BUILDS)
    .correlate(ProjectRow)
)
_HISTORIES = (
    select(BuildRow.id, BuildRow.status, BuildRow.started_at, BuildRow.finished_at)
    .add_columns(col(ProjectRow.name))
    .join_from(ProjectRow, BuildRow, IsAmong(BuildRow.id, _LAST_FINISHED))
    .where(col(ProjectRow.name).in_(bindparam("names")))
)


class HistoryPage(NamePage, frozen=True):
    limit: PageSize = 50


class Disk(BaseModel, frozen=True):
    free: int
    size: int
    wheels: int


class PastBuild(BaseModel, frozen=True):
    id: int
    status: Status
    seconds: float


class ProjectHistory(BaseModel, frozen=True):
    project: str
    builds: list[PastBuild]


class Overview(BaseModel, frozen=True):
    queued: int
    running: int
    workers: list[WorkerState]
    disk: Disk
    history: list[ProjectHistory] = Field(description="A page of the projects, by name.")
    next_after: str | None


def take_overview(session: Session, settings: Settings, who: Principal, page: NamePage) -> Overview:
    usage = shutil.disk_usage(settings.data)
    names, next_after = project_names(session, who, page)
    return Overview(
        queued=TotalRow.amount_of(session, "queued"),
        running=session.exec(select(func.count()).where(BuildRow.status == Status.RUNNING)).one(),
        workers=describe_workers(session),
        disk=Disk(free=usage.free, size=usage.total, wheels=TotalRow.amount_of(session, "wheel bytes")),
        history=_histories(session, names),
        next_after=next_after,
    )


def _histories(session: Session, names: list[str]) -> list[ProjectHistory]:
    builds: dict[str, list[PastBuild]] = {name: [] for name in names}
    for build_id, status, started, finished, name in sorted(session.execute(_HISTORIES, {"names": names})):
        if started:
            seconds = round((finished - started).total_seconds(), 1)
            builds[name].append(PastBuild(id=build_id, status=status, seconds=seconds))
    return [ProjectHistory(project=name, builds=past) for name, past in builds.items()]
