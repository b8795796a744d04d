"""What the database records about its encryption: the ids of the keys in use, the current one first."""

from sqlalchemy import Connection, Engine, Insert, Table, Update, delete, event, insert
from sqlmodel import col, select

from wheelyard.service.database.encryption.columns import attach_ring, secret_columns
from wheelyard.service.database.encryption.key_ring import KeyRing
from wheelyard.service.database.tables import FactRow

_KEYS = "secret-keys"


def use_ring(engine: Engine, ring: KeyRing) -> None:
    attach_ring(engine.dialect, ring)

    @event.listens_for(engine, "before_execute")
    def follow_rotation(connection: Connection, statement: object, *_: object) -> None:
        # Asked at each write, so that no process can store a value under a key that has been retired.
        table = statement.table if isinstance(statement, Insert | Update) else None
        if isinstance(table, Table) and secret_columns(table):
            ring.current = next(map(ring.find, keys_in_use(connection)), None)


def keys_in_use(connection: Connection) -> list[str]:
    """There are several only during a rotation, or after one that was interrupted."""
    return read_fact(connection, _KEYS).split()


def record_keys(connection: Connection, key_ids: list[str]) -> None:
    write_fact(connection, _KEYS, " ".join(dict.fromkeys(key_ids)))


def read_fact(connection: Connection, name: str) -> str:
    return connection.scalar(select(FactRow.value).where(FactRow.name == name)) or ""


def write_fact(connection: Connection, name: str, value: str) -> None:
    connection.execute(delete(FactRow).where(col(FactRow.name) == name))
    connection.execute(insert(FactRow).values(name=name, value=value))
