"""/api/v1/matrices: the builds of one request, together."""

from collections import Counter

from fastapi import APIRouter
from pydantic import Field
from sqlmodel import Session

from wheelyard.core.records import BuildList, Status
from wheelyard.service.access.rules import Builder, Reader
from wheelyard.service.api.dependencies import BaseUrl, ServiceDep
from wheelyard.service.api.idempotency import OnceDep
from wheelyard.service.builds import requests, views

router = APIRouter(prefix="/api/v1/matrices", tags=["Builds"])


class Matrix(BuildList, frozen=True):
    id: int
    counts: dict[Status, int] = Field(description="How many of its builds have each status that occurs.")
    ended: bool = Field(description="Whether all of its builds have ended.")


@router.get("/{matrix}")
def get_matrix(matrix: int, who: Reader, service: ServiceDep, base_url: BaseUrl) -> Matrix:
    """Get all builds of a request, the oldest first. The id is that of its first build."""
    with service.db.reading() as session:
        builds = views.describe_builds(session, requests.find_matrix(session, who, matrix), base_url)
    counts = Counter(build.status for build in builds)
    return Matrix(id=matrix, builds=builds, counts=counts, ended=all(status.ended for status in counts))


@router.post("/{matrix}/retry", status_code=202)
def retry_matrix(matrix: int, who: Builder, once: OnceDep, service: ServiceDep, base_url: BaseUrl) -> BuildList:
    """Queue another attempt of each build that failed or errored, at the same commit. Only those are returned."""

    def retry(session: Session) -> BuildList:
        return BuildList(builds=views.describe_builds(session, requests.retry_failed(session, who, matrix), base_url))

    queued = once.run(who.name, None, BuildList, retry)
    service.broker.wake(len(queued.builds))
    return queued
