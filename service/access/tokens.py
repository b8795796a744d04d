"""Named API tokens. Only a token's SHA-256 is stored; tokens are random, so a slow password hash is not needed."""

import hashlib
import hmac
import secrets
from datetime import datetime, timedelta
from typing import Annotated

from pydantic import BaseModel, Field
from sqlmodel import Session, col, select

from wheelyard.core.errors import ConflictError, NotFoundError
from wheelyard.core.installation import admin_token
from wheelyard.core.settings import Settings
from wheelyard.service.access.names import check_name, is_valid_name
from wheelyard.service.access.principals import Principal, Role
from wheelyard.service.access.project_lookup import find_requested_project
from wheelyard.service.database.queries import NamePage, list_names_near
from wheelyard.service.database.tables import ProjectRow, TokenRow, now

ADMIN_NAME = "admin"


class NewToken(BaseModel, extra="forbid"):
    name: str
    role: Role
    project: str | Annotated[list[str], Field(min_length=1)] | None = Field(
        default=None, description="Limit the token to this project, or to a list of them."
    )
    expires_in_days: float | None = Field(default=None, gt=0, le=3650)


class Token(BaseModel, frozen=True):
    name: str
    role: Role
    project: str | None = Field(description="The first of `projects`.")
    projects: list[str] | None = Field(description="The projects that the token is limited to, or null for all.")
    active: bool
    expires_at: datetime | None
    revoked_at: datetime | None
    created_at: datetime


class IssuedToken(Token, frozen=True):
    token: str = Field(description="The secret. It is returned only in this response.")


def hash_secret(secret: str) -> str:
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


def issue_token(session: Session, who: Principal, new: NewToken) -> IssuedToken:
    check_name(new.name, "token")
    names = dict.fromkeys([new.project] if isinstance(new.project, str) else new.project or [])
    project_ids = [find_requested_project(session, who, name, Role.ADMIN).id for name in names]
    if new.name == ADMIN_NAME or session.exec(select(TokenRow).where(TokenRow.name == new.name)).first():
        raise ConflictError(
            "token-exists",
            f"There is already a token {new.name!r}.",
            "Choose another name. A revoked token keeps its name, since builds record it.",
        )
    secret = f"wy_{secrets.token_urlsafe(32)}"
    row = TokenRow(
        name=new.name,
        sha256=hash_secret(secret),
        role=new.role,
        project_ids=project_ids or None,
        expires_at=now() + timedelta(days=new.expires_in_days) if new.expires_in_days else None,
    )
    session.add(row)
    return IssuedToken(**_describe(session, [row])[0].model_dump(), token=secret)


def list_tokens(session: Session, page: NamePage) -> tuple[list[Token], str | None]:
    """Return a page of tokens, and the next page's `after`."""
    rows, next_after = page.read(session, select(TokenRow), TokenRow.name)
    return _describe(session, rows), next_after


def revoke_token(session: Session, name: str) -> Token:
    row = session.exec(select(TokenRow).where(TokenRow.name == name)).first() if is_valid_name(name) else None
    if row is None:
        raise NotFoundError(
            "unknown-token",
            f"There is no named token {name[:80]!r}. Tokens: {list_names_near(session, select(TokenRow.name), name)}.",
            "To replace the admin token, change WHEELYARD_ADMIN_TOKEN or delete its file.",
        )
    row.revoked_at = row.revoked_at or now()
    return _describe(session, [row])[0]


def principal_for_token(session: Session, settings: Settings, token_sha256: str) -> Principal | None:
    if hmac.compare_digest(token_sha256, hash_secret(admin_token(settings))):
        return Principal(ADMIN_NAME, Role.ADMIN)
    row = session.exec(select(TokenRow).where(TokenRow.sha256 == token_sha256)).first()
    if row is None or not _is_active(row):
        return None
    return Principal(row.name, Role(row.role), None if row.project_ids is None else frozenset(row.project_ids))


def _is_active(row: TokenRow) -> bool:
    return row.revoked_at is None and (row.expires_at is None or row.expires_at > now())


def _describe(session: Session, rows: list[TokenRow]) -> list[Token]:
    ids = {project_id for row in rows for project_id in row.project_ids or []}
    name_of = dict(session.exec(select(ProjectRow.id, ProjectRow.name).where(col(ProjectRow.id).in_(ids))).all())

    def describe(row: TokenRow) -> Token:
        names = [name_of[project_id] for project_id in row.project_ids or []]
        scope = {"project": names[0] if names else None, "projects": names or None}
        return Token.model_validate({**row.model_dump(), **scope, "active": _is_active(row)})

    return list(map(describe, rows))
