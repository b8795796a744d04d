"""A user's request to upload what a build has published."""

from sqlmodel import Session

from wheelyard.core.addresses import host_of
from wheelyard.core.channels import RELEASE
from wheelyard.core.records import ReleaseStatus, Status
from wheelyard.core.releases import Upload
from wheelyard.service.access.principals import Principal, Role
from wheelyard.service.builds.views import find_build
from wheelyard.service.context import Service
from wheelyard.service.database.tables import BuildRow, ProjectRow
from wheelyard.service.releases.holding import release_of
from wheelyard.service.releases.settling import require_published
from wheelyard.service.uploads.queueing import (
    describe_upload,
    queue_upload,
    require_acceptable,
    require_uploadable,
    upload_call,
)
from wheelyard.storage.store import ArtifactStore


def plan_upload(session: Session, store: ArtifactStore, who: Principal, build_id: int) -> Upload:
    """Describe the upload of a build's files or, if it is part of a release, of that whole release."""
    build = find_build(session, who, build_id, Role.READ)
    if release := release_of(session, build):
        if release.status != ReleaseStatus.AWAITING_APPROVAL:  # its approver wants to see the checks first
            require_published(release)
        return describe_upload(session, store, session.get_one(BuildRow, release.id))
    require_uploadable(build)
    return describe_upload(session, store, build)


def ask_for_upload(service: Service, who: Principal, build_id: int) -> Upload:
    # The checks read stored files, so they do not hold up the database's writer. The sender repeats them.
    with service.db.reading() as session:
        if release := release_of(session, find_build(session, who, build_id, Role.ADMIN)):
            require_published(release)
        require_acceptable(planned := plan_upload(session, service.artifacts, who, build_id))
    with service.db.writing() as session:
        queue_upload(session, session.get_one(BuildRow, planned.build), planned.url)
        return planned.model_copy(update={"call": upload_call(session, planned.build, planned.url)})


def offered_upload_host(session: Session, build: BuildRow) -> str | None:
    """Return where the dashboard offers to upload a build to. It offers that only for what the release index has."""
    release, url = release_of(session, build), session.get_one(ProjectRow, build.project_id).upload_url
    is_published = release.status == ReleaseStatus.PUBLISHED if release else build.status == Status.SUCCEEDED
    return host_of(url) if url and is_published and build.channel == RELEASE else None
