"""Transactions, on SQLite in WAL mode or on PostgreSQL. On both there is one writer at a time."""

import sqlite3
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sqlalchemy import URL, Connection, Engine, create_engine, event, make_url
from sqlalchemy.exc import InternalError, OperationalError
from sqlmodel import Session

from wheelyard.core.settings import Settings
from wheelyard.service.database.encryption.key_ring import KeyPlace, KeyRing
from wheelyard.service.database.encryption.state import use_ring

DATABASE_FILE = "wheelyard.db"

# Transient errors: the server or the disk is unavailable, or PostgreSQL has disconnected a stalled writer.
PASSING_ERRORS = (OperationalError, InternalError)

_BUSY_SECONDS = 30
_WRITERS_LOCK = int.from_bytes(b"wheelyd")
# A writer that is paused or disconnected must not block all the others.
_LONGEST_IDLE_WRITER = "10s"


def database_file(settings: Settings) -> Path:
    return settings.data / DATABASE_FILE


def database_name(settings: Settings) -> str:
    """Describe the database for messages, without its password."""
    if settings.database_url is None:
        return str(database_file(settings))
    url = make_url(settings.database_url.get_secret_value())
    return f"The database {url.database or url.username or ''} on {url.host or 'its socket'}"


def open_engine(settings: Settings, *, foreign_keys: bool = True) -> Engine:
    settings.data.mkdir(parents=True, exist_ok=True)
    if settings.database_url:
        return _postgresql(make_url(settings.database_url.get_secret_value()))
    database_file(settings).touch(mode=0o600)
    engine = create_engine(
        URL.create("sqlite", database=str(database_file(settings))),
        connect_args={"timeout": _BUSY_SECONDS},
        max_overflow=-1,
        hide_parameters=True,
    )

    @event.listens_for(engine, "connect")
    def configure(connection: sqlite3.Connection, _: object) -> None:
        connection.isolation_level = None  # `begin` below starts transactions
        if connection.execute("PRAGMA page_count").fetchone() == (0,):
            connection.execute("PRAGMA auto_vacuum=INCREMENTAL")  # so that retention can shrink the file
        connection.execute("PRAGMA journal_mode=WAL")
        connection.execute("PRAGMA secure_delete=FAST")  # or deleting a log would write as much to the journal
        connection.execute("PRAGMA synchronous=FULL")  # a power failure must not undo a commit
        connection.execute(f"PRAGMA foreign_keys={'ON' if foreign_keys else 'OFF'}")

    @event.listens_for(engine, "begin")
    def begin(connection: Connection) -> None:
        # Take the write lock up front. Upgrading a read transaction fails at once, whatever the timeout, if another
        # writer has committed.
        connection.exec_driver_sql("BEGIN IMMEDIATE" if _writes(connection) else "BEGIN")

    return engine


def _postgresql(url: URL) -> Engine:
    timeouts = {"connect_timeout": "10", "keepalives_idle": "10", "tcp_user_timeout": f"{_BUSY_SECONDS * 1000}"}
    engine = create_engine(
        url.set(drivername="postgresql+psycopg", query={**timeouts, **url.query}),
        pool_pre_ping=True,
        max_overflow=15,
        hide_parameters=True,
    )

    @event.listens_for(engine, "begin")
    def begin(connection: Connection) -> None:
        if not _writes(connection):
            connection.exec_driver_sql("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
            return
        connection.exec_driver_sql(
            f"SET LOCAL idle_in_transaction_session_timeout = '{_LONGEST_IDLE_WRITER}';"
            f"SET LOCAL lock_timeout = '{_BUSY_SECONDS}s';"
            f"SELECT pg_advisory_xact_lock({_WRITERS_LOCK})"
        )

    return engine


def _writes(connection: Connection) -> bool:
    return bool(connection.get_execution_options().get("writes"))


class Database:
    def __init__(self, settings: Settings, keys: KeyRing | None = None) -> None:
        self.engine = open_engine(settings)
        # Also at exit. When its last connection closes, SQLite folds its journal into the file and frees that space.
        weakref.finalize(self, self.engine.dispose)
        self.keys = keys or KeyRing(KeyPlace(settings))
        use_ring(self.engine, self.keys)
        self._writer = self.engine.execution_options(writes=True)

    @contextmanager
    def reading(self) -> Iterator[Session]:
        """Open a read transaction, which sees one snapshot of the database."""
        with Session(self.engine, expire_on_commit=False) as session:
            yield session

    @contextmanager
    def writing(self) -> Iterator[Session]:
        """Open a write transaction, committed at the end of the block. Keep it short: all other writers wait."""
        with Session(self._writer, expire_on_commit=False) as session, session.begin():
            yield session
