"""The page with all of one build's downloads."""

from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from wheelyard.core.limits import LARGEST_ID
from wheelyard.service.access.rules import Reader
from wheelyard.service.api.dependencies import BaseUrl, ServiceDep
from wheelyard.service.builds import views
from wheelyard.web.rendering import render

router = APIRouter()

_PAGE_SIZE = 100

_Text = Annotated[str, Query(max_length=200)]


@router.get("/builds/{build_id}/downloads")
def list_downloads(
    request: Request,
    build_id: int,
    who: Reader,
    service: ServiceDep,
    base_url: BaseUrl,
    q: _Text = "",
    status: _Text = "",
    after: Annotated[int, Query(ge=0, le=LARGEST_ID)] = 0,
) -> Response:
    with service.db.reading() as session:
        build = views.describe_in_full(session, views.find_build(session, who, build_id), base_url)
    words = q.lower().split()
    matching = [
        each
        for each in build.downloads
        if status in ("", each.status)
        and all(word in f"{each.url} {each.sha256 or each.commit or ''}".lower() for word in words)
    ]
    end = after + _PAGE_SIZE
    return render(
        request,
        "downloads.html",
        build=build,
        matching=len(matching),
        skipped=after,
        downloads=matching[after:end],
        next_after=end if end < len(matching) else None,
    )
