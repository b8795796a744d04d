"""The Service object: the settings, database, artifact store and broker that the API, dashboard and workers use."""

from dataclasses import dataclass

from wheelyard.core.installation import installation_id
from wheelyard.core.settings import Settings
from wheelyard.service.broker import Broker
from wheelyard.service.database.connection import Database
from wheelyard.service.database.encryption.lifecycle import prepare_encryption
from wheelyard.service.database.migrate import migrate
from wheelyard.service.database.space import keep_spare_room
from wheelyard.service.database.tables import FactRow
from wheelyard.storage.store import ArtifactStore


@dataclass(frozen=True)
class Service:
    settings: Settings
    db: Database
    artifacts: ArtifactStore
    broker: Broker

    def installation_id(self) -> str:
        """Return the id shared by all processes on this database, so that any worker can clean up after another."""
        if self.settings.database_url is None:
            return installation_id(self.settings)
        with self.db.writing() as session:
            return FactRow.made_once(session, "installation")


def open_service(settings: Settings) -> Service:
    service = open_service_without_key(settings)
    prepare_encryption(service.db)
    return service


def open_service_without_key(settings: Settings) -> Service:
    """For the commands that must work when the secret key is missing."""
    migrate(settings)
    keep_spare_room(settings)
    return Service(settings, Database(settings), ArtifactStore(settings), Broker(settings))
