"""The dashboard's pages."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated

from fastapi import APIRouter, Depends, Form, Query, Request, Response
from fastapi.responses import RedirectResponse
from fastapi.templating import Jinja2Templates
from sqlmodel import col, select

from wheelyard.core.targets import DEFAULT_PYTHON, PYTHONS
from wheelyard.service.api.access import check_token, may_read
from wheelyard.service.api.dependencies import BaseUrl, ServiceDep
from wheelyard.service.builds import logs, requests, views
from wheelyard.service.database.tables import WheelRow
from wheelyard.service.projects import list_projects

router = APIRouter(dependencies=[Depends(may_read)], include_in_schema=False)
_templates = Jinja2Templates(Path(__file__).parent / "templates")

_PAGE_SIZE = 50
_LOG_TAIL = 2000

Before = Annotated[int | None, Query(ge=1, le=views.LARGEST_ID)]


def render(
    request: Request,
    name: str,
    context: Mapping[str, object],
    status: int = 200,
    headers: Mapping[str, str] | None = None,
) -> Response:
    return _templates.TemplateResponse(request, name, dict(context), status, headers)


@router.get("/")
def list_builds(request: Request, service: ServiceDep, base_url: BaseUrl, before: Before = None) -> Response:
    with service.db.reading() as session:
        rows, next_before = views.list_builds(session, views.BuildFilter(before=before), _PAGE_SIZE)
        context = {"builds": views.describe_builds(session, rows, base_url), "projects": list_projects(session)}
    return render(request, "builds.html", {**context, "next": next_before, "pythons": PYTHONS, "usual": DEFAULT_PYTHON})


@router.post("/builds")
def queue_builds(
    service: ServiceDep,
    project: Annotated[str, Form()],
    python: Annotated[list[str], Form(default_factory=list)],
    token: Annotated[str, Form()] = "",
    ref: Annotated[str, Form()] = "",
) -> Response:
    check_token(service.settings, token)
    with service.db.writing() as session:
        rows = requests.queue_builds(session, requests.BuildRequest(project=project, ref=ref, python=python))
    service.broker.wake(len(rows))
    return RedirectResponse(f"/builds/{rows[0].id}" if len(rows) == 1 else "/", 303)


@router.get("/builds/{build_id}")
def show_build(request: Request, build_id: int, service: ServiceDep, base_url: BaseUrl) -> Response:
    with service.db.reading() as session:
        row = views.find_build(session, build_id)
        build = views.describe_build(session, row, base_url)
    hidden = max(row.log_lines - _LOG_TAIL, 0)
    lines = [line for batch in logs.iterate_lines(service.db, build_id, hidden, row.log_lines) for line in batch]
    return render(request, "build.html", {"build": build, "lines": lines, "hidden": hidden})


@router.get("/artifacts")
def list_artifacts(request: Request, service: ServiceDep, base_url: BaseUrl, before: Before = None) -> Response:
    query = select(WheelRow).where(WheelRow.id < (before or views.LARGEST_ID)).order_by(col(WheelRow.id).desc())
    with service.db.reading() as session:
        rows = session.exec(query.limit(_PAGE_SIZE + 1)).all()
    wheels = [(row, views.describe_wheel(row, base_url)) for row in rows[:_PAGE_SIZE]]
    return render(
        request, "artifacts.html", {"wheels": wheels, "next": rows[-2].id if len(rows) > _PAGE_SIZE else None}
    )
