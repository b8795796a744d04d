"""/api/v1/wheelhouses"""

from typing import Annotated

from fastapi import APIRouter, Depends, Query
from fastapi.responses import PlainTextResponse, StreamingResponse
from pydantic import BaseModel
from sqlmodel import Session

from wheelyard.core.wheelhouses import Wheelhouse
from wheelyard.service.access.principals import Principal, Role
from wheelyard.service.access.rules import Monitor, Operator, Owner
from wheelyard.service.api.dependencies import BaseUrl, ServiceDep
from wheelyard.service.api.idempotency import OnceDep
from wheelyard.service.api.wheelhouse_uploads import BODY_DESCRIPTION, UploadDep
from wheelyard.service.context import Service
from wheelyard.service.wheelhouses import requests, views
from wheelyard.service.wheelhouses.results import Archive, require_succeeded
from wheelyard.wheels.wheelhouse_files import render_pylock, render_requirements
from wheelyard.wheels.wheelhouse_report import render_report

router = APIRouter(prefix="/api/v1/wheelhouses", tags=["Wheelhouses"])

_TAR = "application/x-tar"


class WheelhousePage(BaseModel):
    wheelhouses: list[Wheelhouse]
    next_before: int | None


async def _require_role(who: Operator, service: ServiceDep) -> None:
    who.require(Role(service.settings.wheelhouse_role), None)


@router.post("", status_code=202, dependencies=[Depends(_require_role)], openapi_extra=BODY_DESCRIPTION)
def create_wheelhouse(
    who: Operator, request: UploadDep, once: OnceDep, service: ServiceDep, base_url: BaseUrl
) -> Wheelhouse:
    """Download or build a wheel for every requirement. Send JSON, or a form with the same fields and the files.

    It needs the role admin, unless WHEELYARD_WHEELHOUSE_ROLE is `build`.
    """
    checked = requests.check_request(service.settings, who, request)

    def create(session: Session) -> Wheelhouse:
        return views.describe_wheelhouse(session, requests.create_wheelhouse(session, who, checked), base_url)

    created = once.run(who.name, request, Wheelhouse, create)
    service.broker.wake()
    return created


@router.get("")
def list_wheelhouses(
    wanted: Annotated[views.WheelhouseFilter, Query()], who: Monitor, service: ServiceDep, base_url: BaseUrl
) -> WheelhousePage:
    """List wheelhouses, the newest first, without their packages."""
    with service.db.reading() as session:
        rows, next_before = views.list_wheelhouses(session, who, wanted)
        return WheelhousePage(wheelhouses=views.describe_wheelhouses(session, rows, base_url), next_before=next_before)


@router.get("/{wheelhouse_id}")
def get_wheelhouse(wheelhouse_id: int, who: Monitor, service: ServiceDep, base_url: BaseUrl) -> Wheelhouse:
    with service.db.reading() as session:
        return views.describe_wheelhouse(session, views.find_wheelhouse(session, who, wheelhouse_id), base_url)


@router.post("/{wheelhouse_id}/cancel", status_code=202)
def cancel_wheelhouse(
    wheelhouse_id: int, who: Operator, once: OnceDep, service: ServiceDep, base_url: BaseUrl
) -> Wheelhouse:
    """Cancel a wheelhouse, and those of its builds that no other wheelhouse needs."""

    def cancel(session: Session) -> Wheelhouse:
        row = requests.cancel_wheelhouse(session, service.settings, who, wheelhouse_id)
        return views.describe_wheelhouse(session, row, base_url)

    return once.run(who.name, None, Wheelhouse, cancel)


@router.post("/{wheelhouse_id}/retry", status_code=202)
def retry_wheelhouse(
    wheelhouse_id: int, who: Operator, once: OnceDep, service: ServiceDep, base_url: BaseUrl
) -> Wheelhouse:
    """Ask again, which builds only what is missing. A wheelhouse that succeeded never changes: you get a new one."""

    def repeat(session: Session) -> Wheelhouse:
        return views.describe_wheelhouse(session, requests.repeat_wheelhouse(session, who, wheelhouse_id), base_url)

    repeated = once.run(who.name, None, Wheelhouse, repeat)
    service.broker.wake()
    return repeated


@router.post("/{wheelhouse_id}/pin")
def pin_wheelhouse(wheelhouse_id: int, who: Owner, service: ServiceDep, base_url: BaseUrl) -> Wheelhouse:
    """Protect the wheelhouse and its files from retention."""
    with service.db.writing() as session:
        return views.describe_wheelhouse(session, requests.pin_wheelhouse(session, who, wheelhouse_id, True), base_url)


@router.post("/{wheelhouse_id}/unpin")
def unpin_wheelhouse(wheelhouse_id: int, who: Owner, service: ServiceDep, base_url: BaseUrl) -> Wheelhouse:
    with service.db.writing() as session:
        return views.describe_wheelhouse(session, requests.pin_wheelhouse(session, who, wheelhouse_id, False), base_url)


@router.delete("/{wheelhouse_id}")
def delete_wheelhouse(wheelhouse_id: int, who: Owner, service: ServiceDep, base_url: BaseUrl) -> Wheelhouse:
    """Delete a wheelhouse that has ended, with its index and the files that were uploaded for it."""
    with service.db.writing() as session:
        row = requests.delete_wheelhouse(session, who, wheelhouse_id)
        return views.describe_wheelhouses(session, [row], base_url)[0]


@router.get("/{wheelhouse_id}/archive", response_class=StreamingResponse, responses={200: {"content": {_TAR: {}}}})
def download_archive(wheelhouse_id: int, who: Monitor, service: ServiceDep, base_url: BaseUrl) -> StreamingResponse:
    """Download a folder that installs with `--no-index`: the wheels, their locks, both lock files and the report."""
    archive = Archive(service.artifacts, _succeeded(service, who, wheelhouse_id, base_url))
    headers = {"Content-Length": str(archive.size), "Content-Disposition": f'attachment; filename="{archive.name}.tar"'}
    return StreamingResponse(archive.chunks(), headers=headers, media_type=_TAR)


@router.get("/{wheelhouse_id}/pylock.toml", response_class=PlainTextResponse)
def get_pylock(wheelhouse_id: int, who: Monitor, service: ServiceDep, base_url: BaseUrl) -> str:
    """Get a lock file that names each wheel by its URL on this service."""
    return render_pylock(_succeeded(service, who, wheelhouse_id, base_url), by_url=True)


@router.get("/{wheelhouse_id}/requirements.txt", response_class=PlainTextResponse)
def get_requirements(wheelhouse_id: int, who: Monitor, service: ServiceDep, base_url: BaseUrl) -> str:
    """Get every package's version and hash, to install from the wheelhouse's `index_url`."""
    return render_requirements(_succeeded(service, who, wheelhouse_id, base_url))


@router.get("/{wheelhouse_id}/report", response_class=PlainTextResponse)
def get_report(wheelhouse_id: int, who: Monitor, service: ServiceDep, base_url: BaseUrl) -> str:
    """Get the report of where each wheel came from, or why it is missing."""
    with service.db.reading() as session:
        return render_report(
            views.describe_wheelhouse(session, views.find_wheelhouse(session, who, wheelhouse_id), base_url)
        )


def _succeeded(service: Service, who: Principal, wheelhouse_id: int, base_url: str) -> Wheelhouse:
    with service.db.reading() as session:
        require_succeeded(row := views.find_wheelhouse(session, who, wheelhouse_id))
        return views.describe_wheelhouse(session, row, base_url)
