"""Routes for health, the overview, metrics and the signing key."""

from fastapi import APIRouter, Response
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
from wheelyard.service.monitoring.overview import Overview, take_overview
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
def get_overview(who: Reader, service: ServiceDep) -> Overview:
    """The queue, the workers, the disk, and each project's last builds."""
    with service.db.reading() as session:
        return take_overview(session, service.settings, who)


@router.get("/metrics", response_class=PlainTextResponse)
def read_metrics(who: Monitor, service: ServiceDep) -> Response:
    """Get metrics in Prometheus's text format."""
    with service.db.reading() as session:
        return Response(render_metrics(session, service.artifacts), media_type=CONTENT_TYPE_LATEST)


@router.get("/api/v1/signing-key", response_class=PlainTextResponse)
def get_signing_key(who: Reader, service: ServiceDep) -> str:
    """The public key that signs provenance, as PEM."""
    with service.db.writing() as session:
        return public_pem(signing_key(session))
