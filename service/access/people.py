"""People who signed in at the provider: their sessions, and the roles that their groups give."""

import secrets
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any, Self

from pydantic import BaseModel, Field
from sqlalchemy import ColumnElement
from sqlmodel import Session, col, delete, select

from wheelyard.core.errors import NotFoundError, list_choices
from wheelyard.core.group_roles import GroupRole
from wheelyard.core.settings import Settings
from wheelyard.service.access.principals import ForbiddenError, Principal, Role
from wheelyard.service.access.tokens import hash_secret
from wheelyard.service.database.queries import NamePage
from wheelyard.service.database.tables import PersonSessionRow, ProjectRow, now

_LONGEST_NAME = 100
EXAMPLE = {"name": "@dev", "roles": ["read", "admin:mylib"], "signed_in_at": "2026-01-15T09:30:00Z"}


@dataclass(frozen=True)
class Person:
    # It always has an @, and a token's name never has, so neither can pass for the other.
    name: str
    # The provider's id for the account, which stays when its name changes.
    subject: str
    groups: tuple[str, ...]

    @staticmethod
    def is_complete(settings: Settings, claims: Mapping[str, Any]) -> bool:
        return all(_claim(claims, name) is not None for name in (settings.oidc_groups_claim, settings.oidc_name_claim))

    @classmethod
    def from_claims(cls, settings: Settings, claims: Mapping[str, Any]) -> Self:
        # Where people type their own address, an unverified one could be anyone's.
        if str(claims.get("email_verified")).lower() == "false":
            claims = {**claims, "email": None}
        given = _claim(claims, settings.oidc_name_claim) or claims.get("email") or claims["sub"]
        name = "".join(char for char in str(given) if char.isprintable() and char != "/")[:_LONGEST_NAME].strip()
        groups = _claim(claims, settings.oidc_groups_claim)
        listed = groups if isinstance(groups, list) else [groups]
        return cls(
            name if "@" in name else f"@{name}",
            str(claims["sub"]),
            tuple(group for group in listed if isinstance(group, str)),
        )


class SignedInPerson(BaseModel, frozen=True, json_schema_extra={"examples": [EXAMPLE]}):
    name: str
    roles: list[str] = Field(description="Each as `ROLE`, or as `ROLE:PROJECT` if it is for one project.")
    signed_in_at: datetime = Field(description="When the person's newest session began.")


def session_lifetime(settings: Settings) -> timedelta:
    return timedelta(hours=settings.oidc_session_hours)


def require_a_role(settings: Settings, person: Person) -> None:
    if _roles_of(settings, person.groups):
        return
    groups = (
        f"Your groups are: {list_choices(person.groups)}."
        if person.groups
        else f"The provider named none of your groups in the claim `{settings.oidc_groups_claim}`."
    )
    raise ForbiddenError(
        "no-role",
        f"You signed in at the provider as {person.name}, but are in no group that has a role here. {groups}",
        "Ask an admin to add you to such a group, or to list one of yours in WHEELYARD_OIDC_ROLES.",
    )


def start_person_session(session: Session, settings: Settings, person: Person) -> str:
    """Return the new session's cookie. The provider's own tokens are not kept."""
    session.exec(delete(PersonSessionRow).where(col(PersonSessionRow.created_at) < now() - session_lifetime(settings)))
    cookie = secrets.token_urlsafe(32)
    issuer, groups = settings.oidc_issuer or "", list(person.groups)
    session.add(PersonSessionRow(sha256=hash_secret(cookie), issuer=issuer, name=person.name, groups=groups))
    return cookie


def end_person_session(session: Session, cookie: str) -> None:
    session.exec(delete(PersonSessionRow).where(col(PersonSessionRow.sha256) == hash_secret(cookie)))


def principal_for_person(session: Session, settings: Settings, cookie: str) -> Principal | None:
    """The session keeps groups and not roles, so that a change of the settings applies to it."""
    query = select(PersonSessionRow).where(PersonSessionRow.sha256 == hash_secret(cookie), _is_current(settings))
    row = session.exec(query.where(PersonSessionRow.issuer == settings.oidc_issuer)).first()
    if row is None or not (given := _roles_of(settings, row.groups)):
        return None
    # A higher role comes later, and so replaces a lower one.
    roles = {each.project: role for role in Role for each in given if each.role == role}
    whole_service = roles.pop(None, None)
    projects = session.exec(select(ProjectRow.id, ProjectRow.name).where(col(ProjectRow.name).in_(roles)))
    project_roles = {project_id: roles[name] for project_id, name in projects}
    return Principal(row.name, whole_service, is_person=True, project_roles=project_roles)


def list_people(session: Session, settings: Settings, page: NamePage) -> tuple[list[SignedInPerson], str | None]:
    """Return a page of those who are signed in, and the next page's `after`."""
    names = select(PersonSessionRow.name).where(_is_current(settings)).distinct()
    found, next_after = page.read(session, names, PersonSessionRow.name)
    rows = select(PersonSessionRow).where(col(PersonSessionRow.name).in_(found), _is_current(settings))
    newest = {row.name: row for row in session.exec(rows.order_by(col(PersonSessionRow.created_at)))}
    return [_describe(settings, newest[name]) for name in found], next_after


def sign_person_out(session: Session, settings: Settings, name: str) -> SignedInPerson:
    """End all of a person's sessions, so that the provider is asked for their groups again."""
    name = name if "@" in name else f"@{name}"
    query = select(PersonSessionRow).where(PersonSessionRow.name == name)
    rows = session.exec(query.order_by(col(PersonSessionRow.created_at))).all() if name.isprintable() else []
    if not rows:
        raise NotFoundError(
            "not-signed-in", f"Nobody named {name[:80]!r} is signed in.", "`wheelyard people list` shows who is."
        )
    for row in rows:
        session.delete(row)
    return _describe(settings, rows[-1])


def _describe(settings: Settings, row: PersonSessionRow) -> SignedInPerson:
    roles = (":".join(filter(None, (each.role, each.project))) for each in _roles_of(settings, row.groups))
    return SignedInPerson(name=row.name, roles=list(dict.fromkeys(roles)), signed_in_at=row.created_at)


def _is_current(settings: Settings) -> ColumnElement[bool]:
    return col(PersonSessionRow.created_at) > now() - session_lifetime(settings)


def _roles_of(settings: Settings, groups: Collection[str]) -> list[GroupRole]:
    return [each for each in settings.oidc_roles if each.group in groups]


def _claim(claims: Mapping[str, Any], name: str) -> object:
    """A name with dots is a path into the claims, as in `realm_access.roles`, unless a claim has that very name."""
    outer, _, inner = name.partition(".")
    if name in claims or not isinstance(claims.get(outer), Mapping):
        return claims.get(name)
    return _claim(claims[outer], inner)
