"""The dashboard sessions of people who signed in at the provider."""

from datetime import datetime

from sqlalchemy import JSON
from sqlmodel import Field, SQLModel

from wheelyard.service.database.tables.base import now


class PersonSessionRow(SQLModel, table=True):
    __tablename__ = "person_session"

    sha256: str = Field(primary_key=True)
    # Another provider's groups of the same name are other groups.
    issuer: str
    name: str = Field(index=True)
    groups: list[str] = Field(sa_type=JSON)
    created_at: datetime = Field(default_factory=now, index=True)
