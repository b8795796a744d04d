"""The audit log."""

from datetime import datetime

from sqlalchemy import JSON, Index
from sqlmodel import Field, SQLModel

from wheelyard.service.database.tables.base import now


class AuditRow(SQLModel, table=True):
    """It holds names and no foreign keys, so that it outlives what it mentions."""

    __tablename__ = "audit"
    __table_args__ = tuple(
        Index(None, name, "id") for name in ("actor_kind", "actor", "action", "project", "subject", "outcome")
    )

    id: int = Field(default=None, primary_key=True)
    at: datetime = Field(default_factory=now, index=True)
    actor_kind: str
    actor: str | None = None
    address: str | None = None
    action: str
    project: str | None = None
    subject: str | None = None
    fields: list[str] = Field(default_factory=list, sa_type=JSON)
    detail: str | None = None
    outcome: str
    code: str | None = None
