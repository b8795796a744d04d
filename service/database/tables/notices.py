"""Notifications that wait to be delivered."""

from datetime import datetime

from sqlalchemy import Text
from sqlmodel import Field, SQLModel

from wheelyard.service.database.tables.base import now


class NoticeRow(SQLModel, table=True):
    """A notification of a finished build that has not yet been delivered to the project's `notify_url`."""

    __tablename__ = "notice"

    id: str = Field(primary_key=True)
    project_id: int = Field(foreign_key="project.id")
    body: str = Field(sa_type=Text)
    tries: int = 0
    due_at: datetime = Field(default_factory=now)
