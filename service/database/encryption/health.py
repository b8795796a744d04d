"""Whether this process can use the stored secrets, for `doctor`, `check` and a worker's heartbeat."""

from sqlalchemy import inspect
from sqlalchemy.exc import DatabaseError

from wheelyard.core.errors import ServiceError
from wheelyard.core.settings import Settings
from wheelyard.service.database.connection import Database, database_name
from wheelyard.service.database.encryption.key_ring import KeyPlace
from wheelyard.service.database.encryption.lifecycle import given_keys, is_fully_encrypted, unreadable_secrets
from wheelyard.service.database.encryption.state import keys_in_use
from wheelyard.service.database.encryption.stored import stored_secrets
from wheelyard.service.database.migrate import has_schema
from wheelyard.service.database.tables import FactRow


def key_trouble(db: Database) -> ServiceError | None:
    with db.reading() as session:
        key_ids = keys_in_use(session.connection())
    try:
        for key_id in key_ids:
            db.keys.find(key_id)
    except ServiceError as error:
        return error
    return None


def examine_key(settings: Settings) -> str:
    """Describe the key, or raise if it is missing. This changes nothing, and so works before an upgrade."""
    place = KeyPlace(settings)
    if key_ids := _recorded_keys(settings):
        return f"The stored secrets are encrypted with the key {key_ids[0]}, from {place}."
    if keys := given_keys(place):
        return f"Secrets will be encrypted with the key {keys[0].id}, from {place}."
    return f"The first start makes one, as {place}."


def _recorded_keys(settings: Settings) -> list[str]:
    if not has_schema(settings):
        return []
    db = Database(settings)
    try:
        if not inspect(db.engine).has_table(FactRow.__tablename__):
            return []
        if trouble := key_trouble(db):
            raise trouble
        with db.reading() as session:
            return keys_in_use(session.connection())
    except DatabaseError as error:
        message = f"{database_name(settings)} cannot be read: {' '.join(str(error.orig).split())}"
        raise ServiceError("bad-database", message, "Check WHEELYARD_DATA and WHEELYARD_DATABASE_URL.") from error
    finally:
        db.engine.dispose()


def secret_faults(db: Database) -> list[str]:
    """Decrypt every secret, and describe each fault with its remedy."""
    faults = [
        f"Cannot be decrypted: {name}. Restore a backup, or run `wheelyard key reset`."
        for name in unreadable_secrets(db)
    ]
    faults += [
        f"Not encrypted: {secret.describe()}. Upgrade every machine, and run `wheelyard key rotate`."
        for secret in stored_secrets(db.reading)
        if secret.key_id is None
    ]
    with db.reading() as session:
        if len(keys_in_use(session.connection())) > 1:
            faults.append("A change of the secret key has not finished. Run `wheelyard key rotate` again.")
        if not is_fully_encrypted(session.connection()):
            faults.append(
                "The database's free space may still hold secrets as plain text. Stop Wheelyard, free twice the "
                "database's size on its disk, and run `wheelyard migrate`."
            )
    return faults
