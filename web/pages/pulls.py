"""A project's pull requests: the list, and each one's page."""

from fastapi import APIRouter, Request, Response

from wheelyard.service.access.principals import Role
from wheelyard.service.access.project_lookup import find_project
from wheelyard.service.access.rules import Builder, Reader
from wheelyard.service.api.dependencies import BaseUrl, ServiceDep
from wheelyard.service.api.pulls import Before
from wheelyard.service.projects.registration import describe_project
from wheelyard.service.pulls import following, views
from wheelyard.web.forms import FormDep
from wheelyard.web.rendering import redirect, render

router = APIRouter(prefix="/projects/{name}/pulls")

_SHOWN = 50


@router.get("")
def list_pull_requests(
    request: Request, name: str, who: Reader, service: ServiceDep, before: Before = None
) -> Response:
    with service.db.reading() as session:
        project = find_project(session, who, name)
        page = views.list_pulls(session, project, before, _SHOWN)
    return render(request, "pulls.html", project=describe_project(project), page=page)


@router.get("/{number}")
def show_pull_request(
    request: Request, name: str, number: int, who: Reader, service: ServiceDep, base_url: BaseUrl
) -> Response:
    with service.db.reading() as session:
        row = views.find_pull(session, who, name, number)
        pull = views.describe_pull(session, row, base_url)
    return render(request, "pull.html", pull=pull, project_id=row.project_id)


@router.post("/{number}/approve")
def approve_pull_request(
    request: Request, name: str, number: int, who: Builder, form: FormDep, service: ServiceDep
) -> Response:
    with service.db.writing() as session:
        pull = views.find_pull(session, who, name, number, Role.BUILD)
        queued = following.approve(session, who, pull, form.text("commit"))
    service.broker.wake(len(queued))
    return redirect(request, f"/projects/{name}/pulls/{number}")
