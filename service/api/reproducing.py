"""Routes that verify a build, compare it with another, and bundle its inputs."""

from fastapi import APIRouter, Request, Response

from wheelyard.core.errors import NotFoundError
from wheelyard.core.records import Build, Task
from wheelyard.service.access.principals import Role
from wheelyard.service.access.rules import Builder, Reader
from wheelyard.service.api.dependencies import BaseUrl, ServiceDep
from wheelyard.service.api.index.files import file_response
from wheelyard.service.builds import follow_ups, requests, views
from wheelyard.service.catalogue.comparison import Comparison, compare_builds

router = APIRouter(prefix="/api/v1/builds/{build_id}", tags=["Builds"])

_TAR = "application/x-tar"


@router.post("/verify", status_code=202)
def verify_build(build_id: int, who: Builder, service: ServiceDep, base_url: BaseUrl) -> Build:
    """Queue a second build from the same lock, and return that task. Its verdict is also recorded on this build."""
    return _queue(build_id, Task.VERIFY, who, service, base_url)


@router.post("/bundle", status_code=202)
def bundle_build(build_id: int, who: Builder, service: ServiceDep, base_url: BaseUrl) -> Build:
    """Queue a task that packs the build's lock and inputs into one file, and return that task."""
    return _queue(build_id, Task.BUNDLE, who, service, base_url)


@router.get("/bundle", response_class=Response, responses={200: {"content": {_TAR: {}}}})
def download_bundle(request: Request, build_id: int, who: Builder, service: ServiceDep) -> Response:
    """Download the bundle, which is kept for a day. It includes the source's history, but not NVIDIA's packages."""
    with service.db.reading() as session:
        build = views.find_build(session, who, build_id, Role.BUILD)
        task = follow_ups.latest_follow_up(session, build.of_build or build.id, Task.BUNDLE)
    filename = f"build-{build_id}.bundle.tar"
    sha256 = task.bundle_sha256 if task and follow_ups.has_bundle(task) else None
    if sha256 is None or (intact := service.artifacts.intact(sha256, filename)) is None:
        raise NotFoundError(
            "no-bundle",
            f"Build {build_id} has no bundle, or its bundle has expired or was damaged.",
            "Make one on the build's page, or with a POST to this URL.",
        )
    headers = {"ETag": f'"{sha256}"', "Content-Type": _TAR}
    return file_response(request, service.artifacts, intact, headers, filename)


@router.get("/compare/{other_id}")
def compare_with(build_id: int, other_id: int, who: Reader, service: ServiceDep) -> Comparison:
    """Compare the wheels and the locks of two builds of one project."""
    return compare_builds(service, who, build_id, other_id)


def _queue(build_id: int, task: Task, who: Builder, service: ServiceDep, base_url: str) -> Build:
    with service.db.writing() as session:
        queued = views.describe_build(session, requests.ask_for_follow_up(session, who, build_id, task), base_url)
    service.broker.wake()
    return queued
