"""When projects are built by themselves, and what came of it."""

from datetime import datetime
from typing import Any

from sqlalchemy import JSON
from sqlmodel import Field, SQLModel


class ScheduleRow(SQLModel, table=True):
    """There is one for each project that has a `schedule`."""

    __tablename__ = "schedule"

    project_id: int = Field(default=None, foreign_key="project.id", primary_key=True)
    # The next run, or the next try of one that failed. The process that moves it on has the run.
    due_at: datetime = Field(index=True)
    # For a `pypi:NAME` source: the name, and the versions that need no build. None until the index has answered.
    follows: str | None = None
    seen_releases: list[str] | None = Field(default=None, sa_type=JSON)
    # Runs in a row that could not queue their builds.
    failures: int = 0

    last_run_at: datetime | None = None
    # The first build of each request that the last run made.
    last_requests: list[int] = Field(default_factory=list, sa_type=JSON)
    last_note: str | None = None
    last_error: dict[str, Any] | None = Field(default=None, sa_type=JSON)


class ScheduledRequestRow(SQLModel, table=True):
    """A request that a schedule made, until all its builds have ended for a reason other than an outage."""

    __tablename__ = "scheduled_request"

    first_build: int = Field(foreign_key="build.id", primary_key=True, sa_column_kwargs={"autoincrement": False})
    project_id: int = Field(foreign_key="project.id", index=True)
    failures: int = 0
    retry_at: datetime | None = None
