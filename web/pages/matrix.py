"""The builds of one request, as a grid."""

from collections import Counter
from contextlib import suppress

from fastapi import APIRouter, Request, Response
from sqlmodel import Session

from wheelyard.core.errors import ConflictError, NotFoundError
from wheelyard.core.records import Status
from wheelyard.service.access.principals import Principal
from wheelyard.service.access.rules import Builder, Reader
from wheelyard.service.api.dependencies import BaseUrl, ServiceDep
from wheelyard.service.builds import requests, views
from wheelyard.service.database.tables import BuildRow
from wheelyard.web.grid import Grid
from wheelyard.web.rendering import redirect, render

router = APIRouter(prefix="/matrices/{matrix}")


@router.get("")
def show_matrix(request: Request, matrix: int, who: Reader, service: ServiceDep, base_url: BaseUrl) -> Response:
    with service.db.reading() as session:
        rows = _rows_of(session, who, matrix)
        builds = views.describe_builds(session, rows, base_url)
    counts = Counter(build.status for build in builds)
    return render(
        request,
        "matrix.html",
        builds=builds,
        grid=Grid.of(builds),
        counts={status: counts[status] for status in Status},
        project_id=rows[0].project_id,
        may_grow=any(row.open_grid and not Status(row.status).ended for row in rows),
    )


@router.post("/retry")
def retry_failed(request: Request, matrix: int, who: Builder, service: ServiceDep) -> Response:
    with suppress(ConflictError):  # after a double click, nothing is left to retry
        with service.db.writing() as session:
            retried = requests.retry_failed(session, who, matrix)
        service.broker.wake(len(retried))
    return redirect(request, f"/matrices/{matrix}")


def _rows_of(session: Session, who: Principal, matrix: int) -> list[BuildRow]:
    """A lone build has this page too, since its source's [matrix] can make it the first of a grid."""
    try:
        return requests.find_matrix(session, who, matrix)
    except NotFoundError:
        if (row := views.find_build(session, who, matrix)).matrix or row.of_build:
            raise
        return [row]
