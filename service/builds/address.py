"""The service's URL in notices. Workers write those, and do not see the `--port` that the API was started with."""

from sqlmodel import Session

from wheelyard.core.settings import Settings
from wheelyard.service.database.tables import FactRow

_PORT = "api-port"


def record_port(session: Session, settings: Settings) -> None:
    session.merge(FactRow(name=_PORT, value=str(settings.port)))


def service_url(session: Session, settings: Settings) -> str:
    recorded = session.get(FactRow, _PORT)
    return (settings.model_copy(update={"port": int(recorded.value)}) if recorded else settings).own_url
