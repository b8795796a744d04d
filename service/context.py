"""The parts that the API, the dashboard and the workers share."""

from dataclasses import dataclass

from wheelyard.core.blobs import BlobStore
from wheelyard.service.artifacts import artifact_store
from wheelyard.service.broker import Broker
from wheelyard.service.database.connection import Database
from wheelyard.service.database.migrate import migrate
from wheelyard.service.settings import Settings


@dataclass(frozen=True)
class Service:
    settings: Settings
    db: Database
    artifacts: BlobStore
    broker: Broker


def open_service(settings: Settings) -> Service:
    migrate(settings)
    return Service(settings, Database(settings), artifact_store(settings), Broker(settings))
