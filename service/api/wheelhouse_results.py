"""Routes for the files that a wheelhouse gives: its archive, its lock files and its report."""

from fastapi import APIRouter
from fastapi.responses import PlainTextResponse, StreamingResponse

from wheelyard.core.wheelhouses import Wheelhouse
from wheelyard.service.access.principals import Principal
from wheelyard.service.access.rules import Monitor
from wheelyard.service.api.dependencies import BaseUrl, ServiceDep
from wheelyard.service.context import Service
from wheelyard.service.wheelhouses.results import Archive, require_succeeded
from wheelyard.service.wheelhouses.views import describe_wheelhouse, find_wheelhouse
from wheelyard.wheels.wheelhouse_files import render_pylock, render_requirements
from wheelyard.wheels.wheelhouse_report import render_report

router = APIRouter(prefix="/api/v1/wheelhouses/{wheelhouse_id}", tags=["Wheelhouses"])

_TAR = "application/x-tar"


@router.get("/archive", response_class=StreamingResponse, responses={200: {"content": {_TAR: {}}}})
def download_archive(wheelhouse_id: int, who: Monitor, service: ServiceDep, base_url: BaseUrl) -> StreamingResponse:
    """Download a folder that installs with `--no-index`: the wheels, their locks, both lock files and the report."""
    archive = Archive(service.artifacts, _succeeded(service, who, wheelhouse_id, base_url))
    headers = {"Content-Length": str(archive.size), "Content-Disposition": f'attachment; filename="{archive.name}.tar"'}
    return StreamingResponse(archive.chunks(), headers=headers, media_type=_TAR)


@router.get("/pylock.toml", response_class=PlainTextResponse)
def get_pylock(wheelhouse_id: int, who: Monitor, service: ServiceDep, base_url: BaseUrl) -> str:
    """Get a lock file that names each wheel by its URL on this service."""
    return render_pylock(_succeeded(service, who, wheelhouse_id, base_url), by_url=True)


@router.get("/requirements.txt", response_class=PlainTextResponse)
def get_requirements(wheelhouse_id: int, who: Monitor, service: ServiceDep, base_url: BaseUrl) -> str:
    """Get every package's version and hash, to install from the wheelhouse's `index_url`."""
    return render_requirements(_succeeded(service, who, wheelhouse_id, base_url))


@router.get("/report", response_class=PlainTextResponse)
def get_report(wheelhouse_id: int, who: Monitor, service: ServiceDep, base_url: BaseUrl) -> str:
    """Get the report of where each wheel came from, or why it is missing."""
    with service.db.reading() as session:
        return render_report(describe_wheelhouse(session, find_wheelhouse(session, who, wheelhouse_id), base_url))


def _succeeded(service: Service, who: Principal, wheelhouse_id: int, base_url: str) -> Wheelhouse:
    with service.db.reading() as session:
        require_succeeded(row := find_wheelhouse(session, who, wheelhouse_id))
        return describe_wheelhouse(session, row, base_url)
