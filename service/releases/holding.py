"""Decides which requests are releases, and keeps their files off the index."""

from datetime import timedelta

from sqlalchemy import ColumnElement
from sqlmodel import Session, col, or_, select, update

from wheelyard.core.errors import ConflictError
from wheelyard.core.limits import RELEASE_DAYS
from wheelyard.core.records import ReleaseStatus, Task
from wheelyard.service.database.tables import BuildRow, ProjectRow, ReleaseRow, WheelRow, now

OPEN = [status for status in ReleaseStatus if status.is_open]


def release_of(session: Session, build: BuildRow) -> ReleaseRow | None:
    return session.get(ReleaseRow, build.matrix or build.id)


def open_release(session: Session, build: BuildRow) -> ReleaseRow | None:
    """Return the release of a build for the release channel, or None if its project publishes each build by itself.

    A release that has begun stays one, even if the project's setting changes.
    """
    release = release_of(session, build)
    if (
        release is None
        and build.task == Task.BUILD
        and session.get_one(ProjectRow, build.project_id).releases != "each"
    ):
        release = ReleaseRow(
            id=build.matrix or build.id, project_id=build.project_id, ref=build.ref, commit=build.wanted_commit
        )
        session.add(release)
    return release


def hold(session: Session, release: ReleaseRow, rows: list[WheelRow]) -> None:
    if release.status == ReleaseStatus.PUBLISHED:  # a skipped build was retried, and its files need approval too
        set_status(release, ReleaseStatus.BUILDING)
    for row in rows:
        row.held, row.unlisted_reason = True, f"It is held until release {release.id} is published."
    session.add_all(rows)


def set_status(release: ReleaseRow, status: ReleaseStatus, reason: str | None = None) -> None:
    if release.status != status:
        release.changed_at = now()
    release.status, release.reason = status, reason


def give_up(session: Session, release: ReleaseRow, reason: str) -> None:
    """Drop a release. One that a retry reopened stays published, and loses only its held files."""
    if release.published_at is None:
        return set_status(release, ReleaseStatus.DROPPED, reason)
    builds = select(BuildRow.id).where(or_(BuildRow.id == release.id, BuildRow.matrix == release.id))
    held = (col(WheelRow.build_id).in_(builds), col(WheelRow.held), col(WheelRow.removed_at).is_(None))
    session.exec(update(WheelRow).where(*held).values(removed_at=now(), unlisted_reason=reason))
    return set_status(release, ReleaseStatus.PUBLISHED, f"The files that a retry added were given up. {reason}")


def refuse_lone_copy(session: Session, build: BuildRow) -> None:
    """A copy of one build of a release would be a whole request, and be published without the others."""
    if build.matrix and (release := release_of(session, build)) and release.status != ReleaseStatus.PUBLISHED:
        raise ConflictError(
            "part-of-release",
            f"Build {build.id} is part of release {release.id}, whose files are published together.",
            "Ask for the whole release again, with `refresh`.",
        )


def waiting_builds(session: Session) -> set[int]:
    """Return the builds whose held files may yet be published."""
    releases = select(ReleaseRow.id).where(col(ReleaseRow.status).in_(OPEN), ~_is_stale())
    return {*session.exec(releases), *session.exec(select(BuildRow.id).where(col(BuildRow.matrix).in_(releases)))}


def drop_stale_releases(session: Session) -> None:
    for release in session.exec(select(ReleaseRow).where(_is_stale())).all():
        give_up(session, release, f"It had waited for {RELEASE_DAYS} days.")


def _is_stale() -> ColumnElement[bool]:
    waits = col(ReleaseRow.status).in_((ReleaseStatus.INCOMPLETE, ReleaseStatus.AWAITING_APPROVAL))
    return waits & (col(ReleaseRow.changed_at) < now() - timedelta(days=RELEASE_DAYS))


def is_abandoned(session: Session, file: WheelRow) -> bool:
    release = release_of(session, session.get_one(BuildRow, file.build_id))
    return file.held and not (release and release.status in OPEN)
