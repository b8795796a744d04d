"""The builds of one request, as a grid."""

from collections import Counter
from contextlib import suppress

from fastapi import APIRouter, Request, Response

from wheelyard.core.errors import ConflictError
from wheelyard.core.records import Status
from wheelyard.service.access.rules import Builder, Reader
from wheelyard.service.api.dependencies import BaseUrl, ServiceDep
from wheelyard.service.builds import requests, views
from wheelyard.service.releases.holding import release_of
from wheelyard.service.releases.views import describe_release
from wheelyard.web.grid import Grid
from wheelyard.web.rendering import redirect, render

router = APIRouter(prefix="/matrices/{matrix}")


@router.get("")
def show_matrix(request: Request, matrix: int, who: Reader, service: ServiceDep, base_url: BaseUrl) -> Response:
    with service.db.reading() as session:
        rows = requests.find_matrix(session, who, matrix)
        builds = views.describe_builds(session, rows, base_url)
        row = release_of(session, rows[0])
        release = row and describe_release(session, service.artifacts, row)
    counts = Counter(build.status for build in builds)
    return render(
        request,
        "matrix.html",
        builds=builds,
        release=release,
        grid=Grid.of(builds),
        counts={status: counts[status] for status in Status},
        project_id=rows[0].project_id,
        may_grow=any(row.open_grid and not Status(row.status).ended for row in rows),
    )


@router.post("/retry")
def retry_matrix(request: Request, matrix: int, who: Builder, service: ServiceDep) -> Response:
    with suppress(ConflictError):  # after a double click, nothing is left to retry
        with service.db.writing() as session:
            retried = requests.retry_failed(session, who, matrix)
        service.broker.wake(len(retried))
    return redirect(request, f"/matrices/{matrix}")
