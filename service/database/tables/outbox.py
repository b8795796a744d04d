"""Calls to outside services."""

from datetime import datetime
from typing import Any

from sqlalchemy import JSON, Index, Text, UniqueConstraint
from sqlmodel import Field, SQLModel

from wheelyard.service.database.tables.base import now


class CallRow(SQLModel, table=True):
    """The newest call of one kind with one key. A newer call takes over the row."""

    __tablename__ = "outbox"
    __table_args__ = (UniqueConstraint("kind", "key"), Index(None, "kind", "due_at"))

    id: int = Field(default=None, primary_key=True)
    kind: str
    key: str
    project_id: int = Field(foreign_key="project.id", index=True)
    # The build whose page shows it.
    build_id: int | None = Field(default=None, foreign_key="build.id", index=True)
    title: str
    # Emptied once it is sent. It holds no secret: the sender reads those from the project.
    payload: dict[str, Any] = Field(sa_type=JSON)
    # Incremented when a newer call takes over, so that the older one's outcome is not recorded for it.
    version: int = 0
    tries: int = 0
    # None once it is sent or given up.
    due_at: datetime | None = Field(default_factory=now)
    error: str | None = Field(default=None, sa_type=Text)
    lease: str | None = None
    lease_expires_at: datetime | None = None
