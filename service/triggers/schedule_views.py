"""A project's schedule, as the API and the dashboard show it."""

from datetime import datetime

from pydantic import BaseModel, Field
from sqlmodel import Session, func, select

from wheelyard.core.cron import Cron
from wheelyard.core.records import Build, Problem
from wheelyard.service.builds.views import describe_builds
from wheelyard.service.database.tables import ProjectRow, ScheduledRequestRow, ScheduleRow
from wheelyard.service.triggers.schedules import builds_of


class ScheduledRun(BaseModel, frozen=True):
    at: datetime
    builds: list[Build]
    note: str | None = Field(description="What the run found, such as a new release or none.")
    error: Problem | None = Field(description="Why it could queue nothing. It is tried again at `next_run_at`.")


class Schedule(BaseModel, frozen=True):
    """Every field is null for a project that has no schedule."""

    schedule: str | None = None
    in_words: str | None = None
    time_zone: str | None = None
    next_run_at: datetime | None = None
    last_run: ScheduledRun | None = None
    retry_at: datetime | None = Field(default=None, description="When builds that an outage ended are tried again.")


def describe_schedule(session: Session, project: ProjectRow, base_url: str) -> Schedule:
    if project.schedule is None:
        return Schedule()
    row, cron, last_run = session.get_one(ScheduleRow, project.id), Cron.parse(project.schedule), None
    if row.last_run_at:
        builds = describe_builds(session, builds_of(session, row.last_requests), base_url)
        error = Problem.model_validate(row.last_error) if row.last_error else None
        last_run = ScheduledRun(at=row.last_run_at, builds=builds, note=row.last_note, error=error)
    retries = select(func.min(ScheduledRequestRow.retry_at)).where(ScheduledRequestRow.project_id == project.id)
    return Schedule(
        schedule=project.schedule,
        in_words=cron.in_words(),
        time_zone=cron.zone,
        next_run_at=row.due_at,
        last_run=last_run,
        retry_at=session.exec(retries).one(),
    )
