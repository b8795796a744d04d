"""/api/v1/projects"""

from typing import Annotated

from fastapi import APIRouter, Query, Response
from pydantic import BaseModel

from wheelyard.core.remotes import RemoteRefs, Transport
from wheelyard.service.access.principals import Role
from wheelyard.service.access.project_lookup import find_project, look_up_project
from wheelyard.service.access.rules import Admin, Anyone, Builder, Owner, Reader
from wheelyard.service.api.dependencies import ServiceDep
from wheelyard.service.api.idempotency import OnceDep
from wheelyard.service.builds import project_changes
from wheelyard.service.database.queries import NamePage
from wheelyard.service.monitoring.badge import badge_state, draw_badge
from wheelyard.service.projects import registration
from wheelyard.service.projects.registration import NewProject, Project, ProjectChange, describe_project

router = APIRouter(prefix="/api/v1/projects", tags=["Projects"])


class ProjectList(BaseModel):
    projects: list[Project]
    next_after: str | None


@router.post("", status_code=201)
def add_project(new: NewProject, who: Owner, once: OnceDep) -> Project:
    """Register a source, so that it can be built."""
    return once.run(who.name, new, Project, lambda session: describe_project(registration.add_project(session, new)))


@router.get("")
def list_projects(page: Annotated[NamePage, Query()], who: Reader, service: ServiceDep) -> ProjectList:
    """List projects by name."""
    with service.db.reading() as session:
        rows, next_after = registration.list_projects(session, who, page)
        return ProjectList(projects=list(map(describe_project, rows)), next_after=next_after)


@router.get("/{name}")
def get_project(name: str, who: Reader, service: ServiceDep) -> Project:
    with service.db.reading() as session:
        return describe_project(find_project(session, who, name))


@router.patch("/{name}")
def change_project(name: str, change: ProjectChange, who: Admin, service: ServiceDep) -> Project:
    """Change the fields that are sent. A token for one project cannot change `source` or `notify_url`."""
    with service.db.writing() as session:
        return describe_project(project_changes.change_project(session, who, name, change))


@router.get("/{name}/refs")
def list_refs(name: str, who: Builder, service: ServiceDep) -> RemoteRefs:
    """Ask the repository for its branches and tags. A source that is not in git has none."""
    with service.db.reading() as session:
        row = find_project(session, who, name, Role.BUILD)
    transport = Transport.of_project(service.settings, row.source, row.credential)
    return transport.list_refs(row.source) or RemoteRefs(None, [], [])


@router.get("/{name}/badge.svg", response_class=Response, responses={200: {"content": {"image/svg+xml": {}}}})
def get_badge(
    name: str, who: Anyone, service: ServiceDep, ref: Annotated[str | None, Query(examples=["main"])] = None
) -> Response:
    """Get a status badge for the newest build request.

    It needs the role read, unless the project sets `public_badge`.
    """
    with service.db.reading() as session:
        row = look_up_project(session, name)
        if row is None or not row.public_badge:
            if not who.has(Role.READ):
                raise who.refusal(Role.READ)
            row = find_project(session, who, name)
        state = badge_state(session, row.id, ref)
    return Response(draw_badge(state), media_type="image/svg+xml", headers={"Cache-Control": "no-cache"})
