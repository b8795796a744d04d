"""The overview page."""

from collections import Counter
from dataclasses import dataclass
from statistics import median

from fastapi import APIRouter, Request, Response

from wheelyard.core.records import Status
from wheelyard.service.access.rules import Reader
from wheelyard.service.api.dependencies import BaseUrl, ServiceDep
from wheelyard.service.builds import views
from wheelyard.service.monitoring.overview import RECENT_BUILDS, PastBuild, take_overview
from wheelyard.web.paging import PageDep
from wheelyard.web.rendering import render

router = APIRouter()

_SHOWN_IN_QUEUE = 10


@dataclass(frozen=True)
class Chart:
    project: str
    builds: list[PastBuild]

    @property
    def longest(self) -> float:
        return max(max(build.seconds for build in self.builds), 0.1)

    @property
    def typical(self) -> float | None:
        seconds = [build.seconds for build in self.builds if build.status is Status.SUCCEEDED]
        return median(seconds) if seconds else None

    @property
    def outcomes(self) -> list[tuple[Status, int]]:
        counts = Counter(build.status for build in self.builds)
        return [(status, counts[status]) for status in Status if counts[status]]


@router.get("/overview")
def show_overview(request: Request, page: PageDep, who: Reader, service: ServiceDep, base_url: BaseUrl) -> Response:
    with service.db.reading() as session:
        overview = take_overview(session, service.settings, who, page)
        builds = views.describe_builds(session, views.oldest_active_builds(session, who, _SHOWN_IN_QUEUE), base_url)
    charts = [Chart(history.project, history.builds) for history in overview.history if history.builds]
    unbuilt = [history.project for history in overview.history if not history.builds]
    return render(
        request, "overview.html", overview=overview, builds=builds, charts=charts, unbuilt=unbuilt, bars=RECENT_BUILDS
    )
