"""/api/v1/builds"""

from typing import Annotated

from fastapi import APIRouter, Query
from pydantic import BaseModel, Field
from sqlmodel import Session

from wheelyard.core.records import Build, BuildList
from wheelyard.service.access.rules import Admin, Builder, Reader
from wheelyard.service.api.dependencies import BaseUrl, ServiceDep
from wheelyard.service.api.idempotency import OnceDep
from wheelyard.service.builds import requests, views
from wheelyard.service.builds.fixing import apply_fix, keep_additions
from wheelyard.service.projects.registration import Project, describe_project

router = APIRouter(prefix="/api/v1/builds", tags=["Builds"])


class BuildPage(BuildList, frozen=True):
    next_before: int | None


class Fix(BaseModel, extra="forbid"):
    recipe: str | None = Field(
        default=None, description="The recipe change that you reviewed. If the build now suggests another, you get 409."
    )


@router.post("", status_code=202)
def queue_builds(
    request: requests.BuildRequest, who: Builder, once: OnceDep, service: ServiceDep, base_url: BaseUrl
) -> BuildList:
    """Queue a build for each combination of `python`, `gpu`, `cuda`, `against` and `platform`.

    Those left out come from the recipe's [matrix]. If that is in the source, the builds can change and multiply once a
    worker has fetched it: `GET /matrices/{id}`, with the first build's id, has them all.
    """

    def queue(session: Session) -> BuildList:
        return BuildList(builds=views.describe_builds(session, requests.queue_builds(session, who, request), base_url))

    queued = once.run(who.name, request, BuildList, queue)
    service.broker.wake(len(queued.builds))
    return queued


@router.get("")
def list_builds(
    wanted: Annotated[views.BuildFilter, Query()], who: Reader, service: ServiceDep, base_url: BaseUrl
) -> BuildPage:
    """List builds, the newest first."""
    with service.db.reading() as session:
        rows, next_before = views.list_builds(session, who, wanted)
        return BuildPage(builds=views.describe_builds(session, rows, base_url), next_before=next_before)


@router.get("/{build_id}")
def get_build(build_id: int, who: Reader, service: ServiceDep, base_url: BaseUrl) -> Build:
    with service.db.reading() as session:
        return views.describe_in_full(session, views.find_build(session, who, build_id), base_url)


@router.post("/{build_id}/cancel", status_code=202)
def cancel_build(build_id: int, who: Builder, once: OnceDep, service: ServiceDep, base_url: BaseUrl) -> Build:
    """Cancel a build. A queued build ends at once, and a running one within seconds."""

    def cancel(session: Session) -> Build:
        return views.describe_build(session, requests.cancel_build(session, service.settings, who, build_id), base_url)

    return once.run(who.name, None, Build, cancel)


@router.post("/{build_id}/retry", status_code=202)
def retry_build(build_id: int, who: Builder, once: OnceDep, service: ServiceDep, base_url: BaseUrl) -> Build:
    """Queue another attempt of a build that failed, errored, or was cancelled or skipped."""

    def retry(session: Session) -> Build:
        return views.describe_build(session, requests.retry_build(session, who, build_id), base_url)

    build = once.run(who.name, None, Build, retry)
    service.broker.wake()
    return build


@router.post("/{build_id}/fix", status_code=202)
def fix_build(build_id: int, who: Admin, service: ServiceDep, base_url: BaseUrl, fix: Fix | None = None) -> Build:
    """Add the diagnosis's `recipe` to the project's recipe, and queue another attempt."""
    apply_fix(service, who, build_id, fix.recipe if fix else None)
    return get_build(build_id, who, service, base_url)


@router.post("/{build_id}/keep-added")
def keep_added(build_id: int, who: Admin, service: ServiceDep, fix: Fix | None = None) -> Project:
    """Put the packages in the build's `added` into the project's recipe, unless it has them. No build is queued."""
    with service.db.writing() as session:
        return describe_project(keep_additions(session, who, build_id, fix.recipe if fix else None))


@router.post("/{build_id}/pin")
def pin_build(build_id: int, who: Admin, service: ServiceDep, base_url: BaseUrl) -> Build:
    """Protect the build's wheels and log from retention."""
    with service.db.writing() as session:
        return views.describe_build(session, requests.pin_build(session, who, build_id, True), base_url)


@router.post("/{build_id}/unpin")
def unpin_build(build_id: int, who: Admin, service: ServiceDep, base_url: BaseUrl) -> Build:
    with service.db.writing() as session:
        return views.describe_build(session, requests.pin_build(session, who, build_id, False), base_url)
