"""/api/v1/projects"""

from fastapi import APIRouter, Depends
from pydantic import BaseModel

from wheelyard.service import projects
from wheelyard.service.api.access import may_read, may_write
from wheelyard.service.api.dependencies import ServiceDep
from wheelyard.service.projects import NewProject, Project

router = APIRouter(prefix="/api/v1/projects", tags=["projects"])


class ProjectList(BaseModel):
    projects: list[Project]


@router.post("", status_code=201, dependencies=[Depends(may_write)])
def add_project(new: NewProject, service: ServiceDep) -> Project:
    with service.db.writing() as session:
        return Project.model_validate(projects.add_project(session, new))


@router.get("", dependencies=[Depends(may_read)])
def list_projects(service: ServiceDep) -> ProjectList:
    with service.db.reading() as session:
        return ProjectList(projects=[Project.model_validate(row) for row in projects.list_projects(session)])


@router.get("/{name}", dependencies=[Depends(may_read)])
def get_project(name: str, service: ServiceDep) -> Project:
    with service.db.reading() as session:
        return Project.model_validate(projects.find_project(session, name))
