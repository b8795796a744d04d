"""Works out what a request was about, from its path and from the rows that it wrote."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from sqlalchemy.orm.attributes import instance_state
from sqlmodel import Session, SQLModel, select

from wheelyard.service.audit.entries import Entry
from wheelyard.service.database.tables import BuildRow, ProjectRow, TokenRow, WheelhouseRow

_PLACEHOLDER = re.compile(r"/(?P<plural>[a-z-]+)/\{(?P<name>\w+)\}")
_SINGULARS = {"matrices": "matrix", "people": "person"}
_NUMBERED = re.compile(r"(?P<noun>[a-z-]+) (?P<id>[0-9]{1,9})")


def named_in_path(template: str, values: Mapping[str, object]) -> tuple[str | None, str | None]:
    """Return the project and the subject. For `/builds/{build_id}/cancel`, those are None and "build 7"."""
    named = {
        _SINGULARS.get(found["plural"], found["plural"].removesuffix("s")): str(values[found["name"]])
        for found in _PLACEHOLDER.finditer(template)
    }
    project = named.pop("project", None)
    return project, " ".join(named.popitem()) if named else None


def with_added(entry: Entry, rows: Sequence[SQLModel]) -> Entry:
    """Name what the request created, if its path names nothing."""
    first = {type(row): row for row in reversed(rows)}
    if isinstance(wheelhouse := first.get(WheelhouseRow), WheelhouseRow):
        return replace(entry, subject=entry.subject or f"wheelhouse {wheelhouse.id}")
    if isinstance(build := first.get(BuildRow), BuildRow):
        return replace(entry, subject=entry.subject or f"{'matrix' if build.matrix else 'build'} {build.id}")
    if isinstance(token := first.get(TokenRow), TokenRow):
        return replace(entry, subject=f"token {token.name}", detail=f"role {token.role}")
    if isinstance(project := first.get(ProjectRow), ProjectRow):
        return replace(entry, project=project.name)
    return entry


def with_project(session: Session, entry: Entry) -> Entry:
    """Name the project of a subject such as "wheel 4", from the table `wheel` whose rows have a project or a build."""
    if entry.project or not (found := _NUMBERED.fullmatch(entry.subject or "")):
        return entry
    table = SQLModel.metadata.tables.get("build" if found["noun"] == "matrix" else found["noun"].replace("-", "_"))
    if table is None or "id" not in table.c:
        return entry
    names = select(ProjectRow.name).where(table.c.id == int(found["id"]))
    if "project_id" in table.c:
        return replace(entry, project=session.exec(names.where(ProjectRow.id == table.c.project_id)).first())
    if "build_id" in table.c:
        names = names.where(ProjectRow.id == BuildRow.project_id, BuildRow.id == table.c.build_id)
        return replace(entry, project=session.exec(names).first())
    return entry


def changed_settings(session: Session) -> Iterator[str]:
    """Yield the names of a project's columns that are about to get another value."""
    for row in session.dirty:
        if isinstance(row, ProjectRow):
            yield from (column.key for column in instance_state(row).attrs if column.history.has_changes())
