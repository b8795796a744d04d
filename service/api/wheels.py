"""/api/v1/wheels"""

from typing import Annotated

from fastapi import APIRouter, Query
from pydantic import BaseModel, Field

from wheelyard.core.limits import LARGEST_ID
from wheelyard.service.access.rules import Admin, Reader
from wheelyard.service.api.dependencies import BaseUrl, ServiceDep
from wheelyard.service.catalogue import catalogue, fit
from wheelyard.service.catalogue.catalogue import PublishedWheel

router = APIRouter(prefix="/api/v1/wheels", tags=["Wheels"])


class WheelPage(BaseModel):
    wheels: list[PublishedWheel]
    next_before: int | None


class Yank(BaseModel, extra="forbid"):
    reason: str = Field(default="", max_length=500, pattern=r"^[^\x00-\x1f\x7f]*$", examples=["It crashes on import."])


@router.get("")
def search_wheels(
    who: Reader,
    service: ServiceDep,
    base_url: BaseUrl,
    q: Annotated[str, Query(max_length=200, description="Words of the file name, channel, variant or hash.")] = "",
    distribution: str | None = None,
    channel: str | None = None,
    before: Annotated[int | None, Query(ge=1, le=LARGEST_ID, description="The previous page's `next_before`.")] = None,
    limit: Annotated[int, Query(ge=1, le=200)] = 50,
    sdists: Annotated[bool, Query(description="List sdists too. They have no `tags`.")] = False,
) -> WheelPage:
    """List wheels, the newest first."""
    wanted = catalogue.WheelFilter(q, distribution, channel, before=before, with_sdists=sdists)
    with service.db.reading() as session:
        rows, next_before = catalogue.search_wheels(session, who, wanted, limit)
        return WheelPage(wheels=catalogue.describe_published(session, rows, base_url), next_before=next_before)


@router.post("/fit")
def find_fitting_wheel(question: fit.FitQuestion, who: Reader, service: ServiceDep, base_url: BaseUrl) -> fit.Fit:
    """Name the wheel that fits a machine, or say why none does. This changes nothing."""
    with service.db.reading() as session:
        return fit.answer(session, who, question, base_url)


@router.get("/{wheel_id}")
def get_wheel(wheel_id: int, who: Reader, service: ServiceDep, base_url: BaseUrl) -> PublishedWheel:
    with service.db.reading() as session:
        return catalogue.describe_published(session, [catalogue.find_wheel(session, who, wheel_id)], base_url)[0]


@router.post("/{wheel_id}/yank")
def yank_wheel(
    wheel_id: int, who: Admin, service: ServiceDep, base_url: BaseUrl, yank: Yank | None = None
) -> PublishedWheel:
    """Yank a wheel (PEP 592). Installers then skip it, unless its exact version is requested."""
    with service.db.writing() as session:
        row = catalogue.set_yanked(session, who, wheel_id, yank.reason if yank else "")
        return catalogue.describe_published(session, [row], base_url)[0]


@router.post("/{wheel_id}/unyank")
def unyank_wheel(wheel_id: int, who: Admin, service: ServiceDep, base_url: BaseUrl) -> PublishedWheel:
    with service.db.writing() as session:
        return catalogue.describe_published(session, [catalogue.set_yanked(session, who, wheel_id, None)], base_url)[0]
