"""Tokens, dashboard sessions, and the stored replies to repeated requests."""

from datetime import datetime

from sqlalchemy import JSON
from sqlmodel import Field, SQLModel

from wheelyard.service.database.encryption.columns import EncryptedText
from wheelyard.service.database.tables.base import now


class TokenRow(SQLModel, table=True):
    __tablename__ = "token"

    id: int = Field(default=None, primary_key=True)
    name: str = Field(unique=True)
    sha256: str = Field(unique=True)
    role: str
    # None stands for every project.
    project_ids: list[int] | None = Field(default=None, sa_type=JSON)
    expires_at: datetime | None = None
    revoked_at: datetime | None = None
    created_at: datetime = Field(default_factory=now)


class SignInRow(SQLModel, table=True):
    """A dashboard session, or a one-time link that starts one. It is valid only while its token is."""

    __tablename__ = "sign_in"

    sha256: str = Field(primary_key=True)
    token_sha256: str
    is_link: bool
    expires_at: datetime


class ReplyRow(SQLModel, table=True):
    """The stored response to a request that had an Idempotency-Key."""

    __tablename__ = "reply"

    key: str = Field(primary_key=True)
    request_digest: str
    body: str = Field(sa_type=EncryptedText)
    created_at: datetime = Field(default_factory=now, index=True)
