"""/api/v1/projects/{name}/schedule"""

from fastapi import APIRouter

from wheelyard.service.access.project_lookup import find_project
from wheelyard.service.access.rules import Reader
from wheelyard.service.api.dependencies import BaseUrl, ServiceDep
from wheelyard.service.triggers.schedule_views import Schedule, describe_schedule

router = APIRouter(prefix="/api/v1/projects", tags=["Projects"])


@router.get("/{name}/schedule")
def get_schedule(name: str, who: Reader, service: ServiceDep, base_url: BaseUrl) -> Schedule:
    """Get the next run of the project's `schedule`, and what came of the last."""
    with service.db.reading() as session:
        return describe_schedule(session, find_project(session, who, name), base_url)
