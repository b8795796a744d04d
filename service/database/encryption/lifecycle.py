"""Gives a database its first key, changes the key, and gives up the secrets whose key is lost."""

import logging
from collections.abc import Iterator

from sqlalchemy import Connection

from wheelyard.core.errors import InputError, ServiceError
from wheelyard.service.database.connection import Database
from wheelyard.service.database.encryption.columns import secret_columns
from wheelyard.service.database.encryption.key_ring import KeyPlace
from wheelyard.service.database.encryption.keys import Key, SecretKeyError
from wheelyard.service.database.encryption.state import keys_in_use, read_fact, record_keys, write_fact
from wheelyard.service.database.encryption.stored import StoredSecret, stored_secrets, tables_with_secrets
from wheelyard.service.database.space import erase_old_values

# The columns of which no plain text is left, not even in the database's free space.
_ENCRYPTED_COLUMNS = "encrypted-columns"
_log = logging.getLogger(__name__)


def prepare_encryption(db: Database) -> None:
    """Check that this process has the database's keys. The first time, choose a key and encrypt what is there."""
    with db.reading() as session:
        key_ids, is_done = keys_in_use(session.connection()), is_fully_encrypted(session.connection())
    if not key_ids:
        with db.writing() as session:
            if not (key_ids := keys_in_use(session.connection())):
                record_keys(session.connection(), key_ids := [first_key(db.keys.place).id])
    try:
        for key_id in key_ids:
            db.keys.find(key_id)
    except ServiceError as error:
        if isinstance(error, SecretKeyError) or not is_done:
            raise
        _log.warning("The secret key will be read when the bucket answers. %s", error.message)
    if not is_done:
        _encrypt_plain_text(db)


def is_fully_encrypted(connection: Connection) -> bool:
    return _column_names() <= set(read_fact(connection, _ENCRYPTED_COLUMNS).split())


def mark_fully_encrypted(db: Database) -> None:
    with db.writing() as session:
        write_fact(session.connection(), _ENCRYPTED_COLUMNS, " ".join(sorted(_column_names())))


def first_key(place: KeyPlace, otherwise: Key | None = None) -> Key:
    """Return the first key in `place`. If it has none and is Wheelyard's own, store one. Hold the write lock."""
    if keys := given_keys(place):
        return keys[0]
    place.add(key := otherwise or Key.new())
    return key


def given_keys(place: KeyPlace) -> list[Key]:
    if not (keys := place.read()) and place.is_given:
        raise SecretKeyError(
            "no-secret-key", f"{place} is missing or empty.", "Put a key there. `wheelyard key new` prints one."
        )
    return keys


def rotate_key(db: Database) -> tuple[Key, int]:
    """Encrypt every secret with a new key, or with the first of the admin's keys. Return it, and how many changed.

    The old key stays in use until the last secret has changed, so an interruption loses nothing.
    """
    place = db.keys.place
    with db.writing() as session:
        earlier = keys_in_use(session.connection())
        if not place.is_given:
            place.add(Key.new())
        key = first_key(place)
        record_keys(session.connection(), [key.id, *earlier])
    count = _encrypt_again(db, key.id)
    if earlier == [key.id] and not count:
        raise InputError(
            "no-new-key",
            f"The secrets are already encrypted with {key.id}, the first key in {place}.",
            "Put a key from `wheelyard key new` before it, with a comma between them, on every machine. "
            "Restart Wheelyard there, and run this again.",
        )
    with db.writing() as session:
        if keys_in_use(session.connection())[0] == key.id:  # or a later rotation is under way, and ends both
            record_keys(session.connection(), [key.id])
    erase_old_values(db, tables_with_secrets(), however_long=False)
    return key, count


def unreadable_secrets(db: Database) -> list[str]:
    return [secret.describe() for secret in _unreadable(db, stored_secrets(db.reading))]


def discard_unreadable_secrets(db: Database) -> list[str]:
    """Remove the secrets that no key at hand decrypts, and go on with a key that is at hand. Return their names."""
    with db.writing() as session:
        at_hand = [key.id for key in db.keys.place.read()]
        key_ids = [key_id for key_id in keys_in_use(session.connection()) if key_id in at_hand]
        lost = [key_id for key_id in keys_in_use(session.connection()) if key_id not in at_hand]
        key_ids = key_ids or [first_key(db.keys.place).id]
        # The lost keys stay on record, so that nothing starts after an interruption.
        record_keys(session.connection(), [*key_ids, *lost])
    discarded = []
    for secret in _unreadable(db, stored_secrets(db.writing)):
        discarded.append(secret.describe())
        secret.discard()
    with db.writing() as session:
        record_keys(session.connection(), [each for each in keys_in_use(session.connection()) if each not in lost])
    return discarded


def _unreadable(db: Database, secrets: Iterator[StoredSecret]) -> Iterator[StoredSecret]:
    lost: set[str | None] = set()
    for secret in secrets:
        try:
            if secret.key_id not in lost:
                secret.kind.decrypt(secret.stored, db.keys)
                continue
        except SecretKeyError as error:
            if error.code == "bad-secret-key":
                raise
            if error.code != "damaged-secret":
                lost.add(secret.key_id)
        yield secret


def _encrypt_plain_text(db: Database) -> None:
    with db.reading() as session:
        key_id = keys_in_use(session.connection())[0]
    _encrypt_again(db, key_id)
    if erase_old_values(db, tables_with_secrets(), however_long=True):
        mark_fully_encrypted(db)
    else:
        _log.warning("The secrets are encrypted, but old copies may be left in the database. See `wheelyard check`")


def _encrypt_again(db: Database, key_id: str) -> int:
    count = 0
    for secret in stored_secrets(db.writing):
        if secret.key_id != key_id:
            secret.store(secret.kind.decrypt(secret.stored, db.keys))
            count += 1
    return count


def _column_names() -> set[str]:
    return {str(column) for table in tables_with_secrets() for column, _ in secret_columns(table)}
