"""Routes for health, the overview, metrics and the signing key."""

from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_LATEST
from pydantic import BaseModel
from sqlalchemy.exc import SQLAlchemyError
from sqlmodel import select

from wheelyard import __version__
from wheelyard.core.envelopes import public_pem
from wheelyard.core.errors import ServiceError
from wheelyard.service.access.rules import Anyone, Monitor, Reader
from wheelyard.service.api.dependencies import ServiceDep
from wheelyard.service.database.tables import ProjectRow
from wheelyard.service.monitoring.metrics import render_metrics
from wheelyard.service.monitoring.overview import HistoryPage, Overview, take_overview
from wheelyard.service.publishing.signing import signing_key

router = APIRouter(tags=["Service"])


class Health(BaseModel):
    status: str
    version: str


@router.get("/healthz")
def check_health(who: Anyone, service: ServiceDep) -> Health:
    """Return 200 if the database is reachable. This needs no token."""
    try:
        with service.db.reading() as session:
            session.exec(select(ProjectRow.id).limit(1)).first()
    except SQLAlchemyError as error:
        raise ServiceError(
            "database-down", "The database does not answer.", "Check its server, or its disk and permissions."
        ) from error
    return Health(status="ok", version=__version__)


@router.get("/api/v1/overview")
def get_overview(page: Annotated[HistoryPage, Query()], who: Reader, service: ServiceDep) -> Overview:
    """The queue, the workers, the disk, and the last builds of a page of projects."""
    with service.db.reading() as session:
        return take_overview(session, service.settings, who, page)


@router.get("/metrics", response_class=PlainTextResponse)
def read_metrics(request: Request, who: Monitor, service: ServiceDep) -> Response:
    """Get metrics in Prometheus's text format."""
    with service.db.reading() as session:
        text = render_metrics(session, service.artifacts, request.app.state.build_counts)
    return Response(text, media_type=CONTENT_TYPE_LATEST)


@router.get("/api/v1/signing-key", response_class=PlainTextResponse)
def get_signing_key(who: Reader, service: ServiceDep) -> str:
    """The public key that signs provenance, as PEM."""
    with service.db.writing() as session:
        return public_pem(signing_key(session))
