"""The buttons that approve, drop and upload a release. Its state is on the page of its request."""

from fastapi import APIRouter, Request, Response

from wheelyard.service.access.principals import Role
from wheelyard.service.access.rules import Admin
from wheelyard.service.api.dependencies import ServiceDep
from wheelyard.service.builds.uploading import ask_for_upload
from wheelyard.service.database.tables import ReleaseRow
from wheelyard.service.releases import settling, views
from wheelyard.web.rendering import redirect

router = APIRouter()


@router.post("/matrices/{matrix}/approve")
def approve_release(request: Request, matrix: int, who: Admin, service: ServiceDep) -> Response:
    with service.db.writing() as session:
        settling.approve(session, views.find_release(session, who, matrix, Role.ADMIN), who.name)
    return redirect(request, f"/matrices/{matrix}")


@router.post("/matrices/{matrix}/drop")
def drop_release(request: Request, matrix: int, who: Admin, service: ServiceDep) -> Response:
    with service.db.writing() as session:
        settling.drop(session, views.find_release(session, who, matrix, Role.ADMIN), who.name)
    return redirect(request, f"/matrices/{matrix}")


@router.post("/builds/{build_id}/upload")
def upload_build(request: Request, build_id: int, who: Admin, service: ServiceDep) -> Response:
    subject = ask_for_upload(service, who, build_id).build
    with service.db.reading() as session:
        section = "matrices" if session.get(ReleaseRow, subject) else "builds"
    return redirect(request, f"/{section}/{subject}")
