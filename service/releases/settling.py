"""Works out a release's status from its builds, and lists all of its files in one transaction when it is whole."""

from collections.abc import Sequence

from packaging.version import Version
from sqlmodel import Session, col, or_, select

from wheelyard.core.channels import RELEASE
from wheelyard.core.errors import BuildFailedError, ConflictError
from wheelyard.core.records import ReleaseStatus, Status, Task
from wheelyard.service.database.tables import BuildRow, ListingRow, ProjectRow, ReleaseRow, WheelRow, now
from wheelyard.service.releases.holding import OPEN, give_up, release_of, set_status
from wheelyard.service.releases.listings import (
    add_to_index,
    claim_name,
    first_under_name,
    refuse_taken_name,
    retired_name_of,
)
from wheelyard.service.uploads.queueing import upload_if_wanted

_BUILDS_NAMED = 5


def advance_releases(session: Session, build: BuildRow) -> None:
    """Call this in the transaction that ends or retries a build."""
    if build.task != Task.BUILD:
        return
    if release := release_of(session, build):
        _settle(session, release)
    elif build.status == Status.SUCCEEDED and build.channel == RELEASE:
        upload_if_wanted(session, build)
    _settle_same_ref(session, build.project_id, build.ref)


def approve(session: Session, release: ReleaseRow, approver: str | None) -> None:
    """Publish a release that awaits approval. It may be dropped instead, so look at its status afterwards."""
    _settle(session, release, approved=release.status == ReleaseStatus.AWAITING_APPROVAL, approver=approver)
    _settle_same_ref(session, release.project_id, release.ref)


def require_published(release: ReleaseRow) -> None:
    if release.status == ReleaseStatus.PUBLISHED:
        return
    status = ReleaseStatus(release.status)
    hint = {
        ReleaseStatus.BUILDING: "Wait until all of its builds have passed.",
        ReleaseStatus.INCOMPLETE: "Retry the builds that did not pass.",
        ReleaseStatus.AWAITING_APPROVAL: "Approve it first.",
    }.get(status, "Ask for the release again.")
    raise ConflictError(
        "release-not-whole", f"Release {release.id} is {status.words}. {release.reason or ''}".strip(), hint
    )


def drop(session: Session, release: ReleaseRow, name: str | None) -> None:
    if release.status == ReleaseStatus.PUBLISHED:
        raise ConflictError("release-published", f"Release {release.id} is published.", "Yank its files instead.")
    if release.status != ReleaseStatus.DROPPED:
        give_up(session, release, f"{name} dropped it.")


def _settle_same_ref(session: Session, project_id: int, ref: str | None) -> None:
    """Another request for a tag can show that it has moved, or publish the same files."""
    query = select(ReleaseRow).where(ReleaseRow.project_id == project_id, ReleaseRow.ref == ref)
    for release in session.exec(query.where(col(ReleaseRow.status).in_(OPEN)).order_by(col(ReleaseRow.id))).all():
        _settle(session, release)


def _settle(session: Session, release: ReleaseRow, *, approved: bool = False, approver: str | None = None) -> None:
    if not ReleaseStatus(release.status).is_open:
        return None
    builds = _cells(session, release)
    release.commit = next((build.commit for build in builds if build.commit), release.commit)
    if moved := _moved_tag(session, release):
        return give_up(session, release, moved)
    if not all(Status(build.status).ended for build in builds):
        return set_status(release, ReleaseStatus.BUILDING)
    if all((build.error or {}).get("code") == "unchanged" for build in builds):
        return give_up(session, release, "Nothing has changed since it was last published.")
    if missing := _missing(builds):
        return set_status(release, ReleaseStatus.INCOMPLETE, missing)
    passed = {build.id: build for build in builds if build.status == Status.SUCCEEDED}
    stored = select(WheelRow).where(col(WheelRow.build_id).in_(passed), col(WheelRow.held)).order_by(col(WheelRow.id))
    files = [row for row in session.exec(stored) if row.attempt == passed[row.build_id].attempt and not row.removed_at]
    if conflict := _conflict(session, release, list(passed.values()), files):
        return give_up(session, release, conflict)
    needs_approval = session.get_one(ProjectRow, release.project_id).releases == "approved"
    # Turning approval off does not publish what already waits for it.
    needs_approval |= release.status == ReleaseStatus.AWAITING_APPROVAL
    is_new = not all(first_under_name(session, row) for row in files)
    if needs_approval and is_new and not approved:
        return set_status(release, ReleaseStatus.AWAITING_APPROVAL)
    for row in files:
        # Installers filter by this time, so it is when the index first offers the file.
        row.created_at = now()
        claim_name(session, row.distribution, release.project_id)
        add_to_index(session, passed[row.build_id], row, row.created_at)
    release.published_at, release.approved_by = now(), approver if approved else release.approved_by
    set_status(release, ReleaseStatus.PUBLISHED)
    if is_new:
        upload_if_wanted(session, session.get_one(BuildRow, release.id))
    return None


def _cells(session: Session, release: ReleaseRow) -> list[BuildRow]:
    """Return the request's builds, but for those that got no cell when the source's [matrix] was read."""
    query = select(BuildRow).where(or_(BuildRow.id == release.id, BuildRow.matrix == release.id))
    rows = session.exec(query.order_by(col(BuildRow.id))).all()
    return [row for row in rows if not row.open_grid] or list(rows)


def _missing(builds: Sequence[BuildRow]) -> str | None:
    if lacking := [str(build.id) for build in builds if build.status not in (Status.SUCCEEDED, Status.SKIPPED)]:
        others = f" and {len(lacking) - _BUILDS_NAMED} more" * (len(lacking) > _BUILDS_NAMED)
        return f"Build{'s' * (len(lacking) > 1)} {', '.join(lacking[:_BUILDS_NAMED])}{others} did not pass."
    return "Every build was skipped." if all(build.status == Status.SKIPPED for build in builds) else None


def _moved_tag(session: Session, release: ReleaseRow) -> str | None:
    if not (release.ref and release.commit):
        return None
    later = select(ReleaseRow).where(ReleaseRow.project_id == release.project_id, ReleaseRow.ref == release.ref)
    later = later.where(ReleaseRow.id > release.id, col(ReleaseRow.commit).is_not(None))
    newest = session.exec(later.order_by(col(ReleaseRow.id).desc()).limit(1)).first()
    if newest and newest.commit and newest.commit != release.commit:
        return f"{release.ref} has moved to {newest.commit[:12]}, which release {newest.id} builds."
    return None


def _conflict(
    session: Session, release: ReleaseRow, passed: Sequence[BuildRow], files: Sequence[WheelRow]
) -> str | None:
    """Return why these files can never be published as one release, or None."""
    if any(build.channel != RELEASE for build in passed):
        return "The project's release_pattern or source changed while it was being built."
    versions = {Version(Version(row.version).public) for row in files}
    if len(versions) > 1:
        return f"Its builds made different versions: {', '.join(map(str, sorted(versions)))}."
    if retired := next(filter(None, (retired_name_of(session, row) for row in files)), None):
        return f"{retired} Raise the version."
    for name in sorted({row.distribution for row in files}):
        try:
            refuse_taken_name(session, name, release.project_id)
        except BuildFailedError as error:
            return error.message
        listed = select(WheelRow.version, BuildRow.commit).select_from(ListingRow).join(WheelRow).join(BuildRow)
        listed = listed.where(ListingRow.distribution == name, ListingRow.channel == RELEASE)
        for version, commit in session.exec(listed.distinct()):
            if commit and release.commit not in (None, commit) and Version(Version(version).public) in versions:
                return f"{name} {version} is already published from another commit, {commit[:12]}. Raise the version."
    return None
