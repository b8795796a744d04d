"""A build's calls to outside services."""

from fastapi import APIRouter

from wheelyard.core.records import Build
from wheelyard.service.access.principals import Role
from wheelyard.service.access.rules import Builder
from wheelyard.service.api.dependencies import BaseUrl, ServiceDep
from wheelyard.service.builds import views
from wheelyard.service.outbox import calls

router = APIRouter(prefix="/api/v1/builds", tags=["Builds"])


@router.post("/{build_id}/retry-calls", status_code=202)
def retry_calls(build_id: int, who: Builder, service: ServiceDep, base_url: BaseUrl) -> Build:
    """Send the build's failed `calls` again now."""
    with service.db.writing() as session:
        build = views.find_build(session, who, build_id, Role.BUILD)
        calls.retry_calls(session, build)
        return views.describe_build(session, build, base_url)
