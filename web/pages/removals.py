"""The page that confirms a project's removal, and the list of reserved names."""

from fastapi import APIRouter, Request, Response

from wheelyard.service.access.principals import Principal
from wheelyard.service.access.project_lookup import find_project
from wheelyard.service.access.rules import Owner
from wheelyard.service.api.dependencies import ServiceDep
from wheelyard.service.context import Service
from wheelyard.service.removal import reserved_names
from wheelyard.service.removal.finishing import delete_first_rows
from wheelyard.service.removal.starting import start_removal
from wheelyard.service.removal.summary import summarise_removal
from wheelyard.web.forms import FormDep
from wheelyard.web.paging import PageDep
from wheelyard.web.rendering import redirect, render

router = APIRouter()


@router.get("/projects/{name}/remove")
def ask_to_remove(request: Request, name: str, who: Owner, service: ServiceDep) -> Response:
    return _question(request, who, service, name, is_mistyped=False)


@router.post("/projects/{name}/remove")
def remove_project(request: Request, name: str, who: Owner, form: FormDep, service: ServiceDep) -> Response:
    if form.text("confirm").strip() != name:
        return _question(request, who, service, name, is_mistyped=True)
    with service.db.writing() as session:
        start_removal(session, find_project(session, who, name))
    delete_first_rows(service, name)
    return redirect(request, "/projects")


@router.get("/reserved-names")
def list_reserved_names(request: Request, page: PageDep, who: Owner, service: ServiceDep) -> Response:
    with service.db.reading() as session:
        names, next_after = reserved_names.list_reserved_names(session, page)
    return render(request, "reserved_names.html", names=names, next_after=next_after)


@router.post("/reserved-names/{name}/free")
def free_name(request: Request, name: str, who: Owner, form: FormDep, service: ServiceDep) -> Response:
    with service.db.writing() as session:
        reserved_names.free_name(session, name)
    return redirect(request, "/reserved-names")


def _question(request: Request, who: Principal, service: Service, name: str, *, is_mistyped: bool) -> Response:
    with service.db.reading() as session:
        summary = summarise_removal(session, find_project(session, who, name))
    status = 422 if is_mistyped else 200
    return render(request, "remove_project.html", status=status, summary=summary, is_mistyped=is_mistyped)
