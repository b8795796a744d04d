"""/api/v1/builds"""

from typing import Annotated

from fastapi import APIRouter, Depends, Query

from wheelyard.core.records import Build, BuildList, Status
from wheelyard.service.api.access import may_read, may_write
from wheelyard.service.api.dependencies import BaseUrl, ServiceDep
from wheelyard.service.builds import requests, views

router = APIRouter(prefix="/api/v1/builds", tags=["builds"])


class BuildPage(BuildList, frozen=True):
    next_before: int | None


@router.post("", status_code=202, dependencies=[Depends(may_write)])
def queue_builds(request: requests.BuildRequest, service: ServiceDep, base_url: BaseUrl) -> BuildList:
    """Queue one build, or one for each mix of `python` and `gpu` where they are lists."""
    with service.db.writing() as session:
        builds = views.describe_builds(session, requests.queue_builds(session, request), base_url)
    service.broker.wake(len(builds))
    return BuildList(builds=builds)


@router.get("", dependencies=[Depends(may_read)])
def list_builds(
    service: ServiceDep,
    base_url: BaseUrl,
    project: str | None = None,
    status: Status | None = None,
    ref: str | None = None,
    python: str | None = None,
    variant: str | None = None,
    before: Annotated[int | None, Query(ge=1, le=views.LARGEST_ID, description="A page's `next_before`.")] = None,
    limit: Annotated[int, Query(ge=1, le=200)] = 50,
) -> BuildPage:
    """List builds, the newest first."""
    with service.db.reading() as session:
        rows, next_before = views.list_builds(
            session, views.BuildFilter(project, status, ref, python, variant, before), limit
        )
        return BuildPage(builds=views.describe_builds(session, rows, base_url), next_before=next_before)


@router.get("/{build_id}", dependencies=[Depends(may_read)])
def get_build(build_id: int, service: ServiceDep, base_url: BaseUrl) -> Build:
    with service.db.reading() as session:
        return views.describe_build(session, views.find_build(session, build_id), base_url)


@router.post("/{build_id}/cancel", status_code=202, dependencies=[Depends(may_write)])
def cancel_build(build_id: int, service: ServiceDep, base_url: BaseUrl) -> Build:
    """End a queued build now, and a running one within seconds."""
    with service.db.writing() as session:
        return views.describe_build(session, requests.cancel_build(session, build_id), base_url)


@router.post("/{build_id}/retry", status_code=202, dependencies=[Depends(may_write)])
def retry_build(build_id: int, service: ServiceDep, base_url: BaseUrl) -> Build:
    """Queue another attempt of a build that failed, errored or was cancelled."""
    with service.db.writing() as session:
        build = views.describe_build(session, requests.retry_build(session, build_id), base_url)
    service.broker.wake()
    return build
