"""/api/v1/releases, and the upload of a build."""

from typing import Annotated

from fastapi import APIRouter, Query

from wheelyard.core.releases import ReleaseDetails, ReleaseList, Upload
from wheelyard.service.access.principals import Role
from wheelyard.service.access.rules import Admin, Reader
from wheelyard.service.api.dependencies import ServiceDep
from wheelyard.service.builds.uploading import ask_for_upload, plan_upload
from wheelyard.service.releases import settling, views

router = APIRouter(prefix="/api/v1", tags=["Releases"])


@router.get("/releases")
def list_releases(wanted: Annotated[views.ReleaseFilter, Query()], who: Reader, service: ServiceDep) -> ReleaseList:
    """List releases, the newest first. Only a project whose `releases` is `whole` or `approved` has any."""
    with service.db.reading() as session:
        return views.list_releases(session, who, wanted)


@router.get("/releases/{release_id}")
def get_release(release_id: int, who: Reader, service: ServiceDep) -> ReleaseDetails:
    """Get a release. Its id is that of its first build, so `GET /matrices/{id}` has its builds and their files."""
    with service.db.reading() as session:
        return views.describe_release(session, service.artifacts, views.find_release(session, who, release_id))


@router.post("/releases/{release_id}/approve")
def approve_release(release_id: int, who: Admin, service: ServiceDep) -> ReleaseDetails:
    """Publish a release that awaits approval. Approving a published release changes nothing."""
    with service.db.writing() as session:
        settling.approve(session, release := views.find_release(session, who, release_id, Role.ADMIN), who.name)
    settling.require_published(release)
    return get_release(release_id, who, service)


@router.post("/releases/{release_id}/drop")
def drop_release(release_id: int, who: Admin, service: ServiceDep) -> ReleaseDetails:
    """Decide that a release is never published. Its tag can be asked for again."""
    with service.db.writing() as session:
        settling.drop(session, views.find_release(session, who, release_id, Role.ADMIN), who.name)
    return get_release(release_id, who, service)


@router.get("/builds/{build_id}/upload")
def get_upload(build_id: int, who: Reader, service: ServiceDep) -> Upload:
    """Get what an upload would send, what the index would refuse, and the state of the latest upload."""
    with service.db.reading() as session:
        return plan_upload(session, service.artifacts, who, build_id)


@router.post("/builds/{build_id}/upload", status_code=202)
def upload_build(build_id: int, who: Admin, service: ServiceDep) -> Upload:
    """Have a worker upload the build's files, or its whole release, to the project's `upload_url`.

    It is safe to repeat. If the index would refuse a file, the answer is 409 and nothing is sent.
    """
    return ask_for_upload(service, who, build_id)
