"""The list of builds."""

from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from wheelyard.core.records import Status
from wheelyard.core.targets import PYTHONS
from wheelyard.service.access.rules import Reader
from wheelyard.service.api.dependencies import BaseUrl, ServiceDep
from wheelyard.service.builds import views
from wheelyard.service.projects.registration import project_names
from wheelyard.web.paging import FIRST_PAGE
from wheelyard.web.rendering import render

router = APIRouter()


@router.get("/")
def list_builds(
    request: Request, wanted: Annotated[views.BuildFilter, Query()], who: Reader, service: ServiceDep, base_url: BaseUrl
) -> Response:
    with service.db.reading() as session:
        rows, next_before = views.list_builds(session, who, wanted)
        builds = views.describe_builds(session, rows, base_url)
        projects, more_projects = project_names(session, who, FIRST_PAGE)
    return render(
        request,
        "builds.html",
        builds=builds,
        next_before=next_before,
        wanted=wanted,
        filtered=any(wanted.model_dump(exclude={"limit"}, exclude_defaults=True).values()),
        projects=projects,
        more_projects=more_projects,
        statuses=list(Status),
        pythons=PYTHONS,
    )
