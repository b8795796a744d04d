"""Lists and frees the distribution names of removed projects."""

from datetime import datetime

from packaging.utils import canonicalize_name
from pydantic import BaseModel, Field
from sqlmodel import Session, col, select

from wheelyard.core.errors import NotFoundError
from wheelyard.service.database.queries import NamePage, list_names_near
from wheelyard.service.database.tables import DistributionRow, ProjectRow, RemovalRow, ReservedNameRow

# A name that another project has published since is that project's.
_NOT_TAKEN_OVER = ~(
    select(DistributionRow.name)
    .where(DistributionRow.name == ReservedNameRow.name, DistributionRow.project_id != ReservedNameRow.project_id)
    .exists()
)


class ReservedName(BaseModel, frozen=True):
    name: str
    project: str = Field(description="The removed project that owned it.")
    removed_at: datetime | None


def list_reserved_names(session: Session, page: NamePage) -> tuple[list[ReservedName], str | None]:
    rows, next_after = page.read(session, select(ReservedNameRow).where(_NOT_TAKEN_OVER), ReservedNameRow.name)
    return [_describe(session, row) for row in rows], next_after


def free_name(session: Session, name: str) -> ReservedName:
    """Let the name be passed on to the upstream index again. Its files' names stay retired."""
    wanted = canonicalize_name(name) if name.isprintable() else ""
    row = session.exec(select(ReservedNameRow).where(col(ReservedNameRow.name) == wanted, _NOT_TAKEN_OVER)).first()
    if row is None:
        names = list_names_near(session, select(ReservedNameRow.name).where(_NOT_TAKEN_OVER), name)
        raise NotFoundError(
            "not-reserved",
            f"The name {name[:80]!r} is not reserved. Reserved names: {names}.",
            "Choose one of those. A name is reserved when the project that owns it is removed.",
        )
    session.delete(row)
    return _describe(session, row)


def _describe(session: Session, row: ReservedNameRow) -> ReservedName:
    removed_at = session.get_one(ProjectRow, row.project_id).removed_at
    return ReservedName(name=row.name, project=session.get_one(RemovalRow, row.project_id).name, removed_at=removed_at)
