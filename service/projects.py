"""Projects: the sources that an admin has allowed to be built."""

import re
from datetime import datetime

from pydantic import BaseModel, Field
from sqlmodel import Session, col, select

from wheelyard.core.addresses import LocalPath, hide_credentials, parse_source
from wheelyard.core.errors import ConflictError, InputError, NotFoundError, list_choices
from wheelyard.service.database.tables import ProjectRow
from wheelyard.service.recipes import Text, parse_recipe

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,63}")


class NewProject(BaseModel, extra="forbid"):
    name: str
    source: str = Field(max_length=2000)
    recipe: Text | None = None
    release_pattern: Text = Field(default="*", max_length=200)


class Project(BaseModel, frozen=True, from_attributes=True):
    name: str
    source: str
    recipe: str | None
    release_pattern: str
    created_at: datetime


def add_project(session: Session, new: NewProject) -> ProjectRow:
    if not _NAME.fullmatch(new.name):
        raise InputError(
            "bad-project-name",
            f"{new.name[:80]!r} cannot be a project's name.",
            "Use up to 64 letters, digits, dots, hyphens and underscores, starting with a letter or a digit.",
        )
    row = ProjectRow(
        name=new.name,
        source=_checked_source(new.source),
        recipe=_checked_recipe(new.recipe),
        release_pattern=new.release_pattern,
    )
    if session.exec(select(ProjectRow).where(ProjectRow.name == new.name)).first():
        raise ConflictError("project-exists", f"There is already a project {new.name!r}.", "Choose another name.")
    session.add(row)
    session.flush()
    return row


def list_projects(session: Session) -> list[ProjectRow]:
    return list(session.exec(select(ProjectRow).order_by(col(ProjectRow.name))))


def find_project(session: Session, name: str) -> ProjectRow:
    row = session.exec(select(ProjectRow).where(ProjectRow.name == name)).first() if _NAME.fullmatch(name) else None
    if row is None:
        names = (project.name for project in list_projects(session))
        raise NotFoundError(
            "unknown-project",
            f"There is no project {name[:80]!r}. Projects: {list_choices(names, name[:80])}.",
            "Choose one of those, or have an admin add it.",
        )
    return row


def _checked_source(source: str) -> str:
    source = source.strip()
    if isinstance(parse_source(source), LocalPath) and not source.startswith("/"):
        raise InputError(
            "bad-source",
            f"{source!r} is neither a URL nor an absolute path.",
            "Give a git URL with its scheme, a path on the worker that starts with /, or pypi:NAME==VERSION.",
        )
    if hide_credentials(source) != source:
        raise InputError(
            "credentials-in-source",
            "The source's URL holds credentials, which everyone who can read the project would see.",
            "Leave them out, and give them to git on the worker, for example through a credential helper.",
        )
    return source


def _checked_recipe(text: str | None) -> str | None:
    if text is None or not text.strip():
        return None
    parse_recipe(text)
    return text
