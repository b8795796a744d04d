"""Records which database owns the artifact store.

Without this, retention run against another database would delete every file as a leftover.
"""

from collections.abc import Iterable

from sqlmodel import Session

from wheelyard.core.channels import RELEASE
from wheelyard.core.errors import ConflictError
from wheelyard.service.context import Service
from wheelyard.service.database.tables import FactRow, WheelRow
from wheelyard.storage.interface import Storage
from wheelyard.storage.kept_records import read_record

OWNER = "store-owner"

_RELEASED = "released"


def claim_store(storage: Storage, database_id: str, *, by_force: bool = False) -> None:
    storage.write(OWNER, database_id.encode(), only_new=not by_force)


def claim_store_for(service: Service) -> None:
    with service.db.writing() as session:
        own_id = database_id(session)
    claim_store(service.artifacts.storage, own_id)


def database_id(session: Session) -> str:
    return FactRow.made_once(session, "database")


def require_own_store(storage: Storage, own_id: str) -> None:
    if read_record(storage, OWNER) not in (None, own_id.encode()):
        raise ConflictError(
            "foreign-store",
            "The stored wheels belong to another database, so none was removed.",
            "Check WHEELYARD_DATABASE_URL and WHEELYARD_STORAGE_URL. "
            "If this database has permanently replaced the other, run `wheelyard gc --adopt`.",
        )


def mark_releases(storage: Storage, wheels: Iterable[WheelRow]) -> None:
    """Mark release files in the store itself, so that retention keeps them even with an older database."""
    for wheel in wheels:
        for sha256 in wheel.files if wheel.channel == RELEASE and not wheel.rejected else ():
            storage.write(f"{_RELEASED}/{sha256}", b"")


def unmark_release(storage: Storage, sha256: str) -> None:
    storage.delete(f"{_RELEASED}/{sha256}")


def released_files(storage: Storage) -> set[str]:
    return {entry.name for entry in storage.entries(_RELEASED)}
