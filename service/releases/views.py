"""Finds and lists releases, and converts their rows to the API's models."""

from collections.abc import Sequence

from pydantic import BaseModel, Field
from sqlmodel import Session, col, select

from wheelyard.core.errors import NotFoundError
from wheelyard.core.limits import LARGEST_ID
from wheelyard.core.records import ReleaseState, ReleaseStatus
from wheelyard.core.releases import Release, ReleaseDetails, ReleaseList
from wheelyard.service.access.principals import Principal, Role
from wheelyard.service.access.project_lookup import allowed_to, find_project
from wheelyard.service.database.queries import PageSize
from wheelyard.service.database.tables import BuildRow, ProjectRow, ReleaseRow
from wheelyard.service.uploads.queueing import describe_upload
from wheelyard.storage.store import ArtifactStore


class ReleaseFilter(BaseModel, frozen=True):
    project: str | None = None
    status: ReleaseStatus | None = None
    before: int | None = Field(default=None, ge=1, le=LARGEST_ID, description="The previous page's `next_before`.")
    limit: PageSize = 50


def find_release(session: Session, who: Principal, release_id: int, role: Role = Role.READ) -> ReleaseRow:
    row = session.get(ReleaseRow, release_id) if 0 < release_id <= LARGEST_ID else None
    if row is None or not who.may(Role.READ, row.project_id):
        raise NotFoundError(
            "unknown-release",
            f"There is no release {release_id}.",
            "Give the id of the first build of a release tag, in a project whose `releases` is whole or approved.",
        )
    who.require(role, row.project_id)
    return row


def list_releases(session: Session, who: Principal, wanted: ReleaseFilter) -> ReleaseList:
    query = select(ReleaseRow).where(allowed_to(who, ReleaseRow.project_id))
    if wanted.project:
        query = query.where(ReleaseRow.project_id == find_project(session, who, wanted.project).id)
    if wanted.status:
        query = query.where(ReleaseRow.status == wanted.status)
    if wanted.before:
        query = query.where(ReleaseRow.id < wanted.before)
    rows = session.exec(query.order_by(col(ReleaseRow.id).desc()).limit(wanted.limit + 1)).all()
    page = [
        Release(**row.model_dump(), project=session.get_one(ProjectRow, row.project_id).name)
        for row in rows[: wanted.limit]
    ]
    return ReleaseList(releases=page, next_before=page[-1].id if len(rows) > len(page) else None)


def describe_release(session: Session, store: ArtifactStore, row: ReleaseRow) -> ReleaseDetails:
    project = session.get_one(ProjectRow, row.project_id)
    uploadable = project.upload_url and row.status in (ReleaseStatus.AWAITING_APPROVAL, ReleaseStatus.PUBLISHED)
    upload = describe_upload(session, store, session.get_one(BuildRow, row.id)) if uploadable else None
    return ReleaseDetails(**row.model_dump(), project=project.name, upload=upload)


def states_of(session: Session, builds: Sequence[BuildRow]) -> dict[int, ReleaseState]:
    """Return the releases that these builds are part of, by id."""
    query = select(ReleaseRow).where(col(ReleaseRow.id).in_({build.matrix or build.id for build in builds}))
    return {row.id: ReleaseState.model_validate(row, from_attributes=True) for row in session.exec(query)}
