"""Finds a project by name, and checks the caller's role on it."""

from typing import Any

from sqlalchemy import ColumnElement, true
from sqlmodel import Session, col, select

from wheelyard.core.errors import InputError, NotFoundError
from wheelyard.service.access.names import is_valid_name
from wheelyard.service.access.principals import Principal, Role
from wheelyard.service.audit.drafts import note
from wheelyard.service.database.queries import list_names_near
from wheelyard.service.database.tables import WHEELHOUSES, ProjectRow


def allowed_to(who: Principal, project_id: Any, role: Role = Role.READ) -> ColumnElement[bool]:
    """Return the condition that the caller has `role` on the project whose id is in this column."""
    own = who.projects_with(role)
    return true() if own is None else col(project_id).in_(own)


def listed_for(who: Principal, role: Role = Role.READ) -> ColumnElement[bool]:
    """Return the condition that a project was registered by an admin, and that the caller has `role` on it."""
    registered = (col(ProjectRow.name) != WHEELHOUSES) & col(ProjectRow.removed_at).is_(None)
    return allowed_to(who, ProjectRow.id, role) & registered


def look_up_project(session: Session, name: str) -> ProjectRow | None:
    """Return the project with this name, or None. This checks no permission."""
    return session.exec(select(ProjectRow).where(ProjectRow.name == name)).first() if is_valid_name(name) else None


def find_project(session: Session, who: Principal, name: str, role: Role = Role.READ) -> ProjectRow:
    """Return the project if the caller has `role` on it. One that the caller may not read is reported as unknown."""
    row = look_up_project(session, name)
    if row is not None and not who.may(role, row.id):
        note(project=name)
    if row is None or not who.may(Role.READ, row.id):
        names = list_names_near(session, select(ProjectRow.name).where(listed_for(who)), name)
        raise NotFoundError(
            "unknown-project",
            f"There is no project {name[:80]!r}. Projects: {names}.",
            "Choose one of those, or have an admin add it.",
        )
    who.require(role, row.id)
    return row


def find_requested_project(session: Session, who: Principal, name: str, role: Role) -> ProjectRow:
    """Like `find_project`, for a name in a request body: an unknown project gives 422 instead of 404."""
    try:
        return find_project(session, who, name, role)
    except NotFoundError as error:
        raise InputError(error.code, error.message, error.hint) from None
