"""Releases: requests whose files are published together."""

from datetime import datetime

from sqlalchemy import Index, String, Text
from sqlmodel import Field, SQLModel

from wheelyard.core.records import ReleaseStatus
from wheelyard.service.database.tables.base import now


class ReleaseRow(SQLModel, table=True):
    __tablename__ = "release"
    __table_args__ = (
        Index(None, "status", "id"),
        Index(None, "project_id", "id"),
        Index(None, "project_id", "status", "id"),
        Index(None, "project_id", "ref", "status"),
    )

    # The id of the request's first build.
    id: int = Field(primary_key=True, foreign_key="build.id", sa_column_kwargs={"autoincrement": False})
    project_id: int = Field(foreign_key="project.id")
    ref: str | None = None
    commit: str | None = None
    status: str = Field(default=ReleaseStatus.BUILDING, sa_type=String)
    # Why it is incomplete, or was dropped.
    reason: str | None = Field(default=None, sa_type=Text)
    approved_by: str | None = None
    created_at: datetime = Field(default_factory=now)
    # When it got its status.
    changed_at: datetime = Field(default_factory=now)
    published_at: datetime | None = None
