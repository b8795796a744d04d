"""Transactions on SQLite in WAL mode."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sqlalchemy import URL, Connection, Engine, create_engine, event
from sqlmodel import Session

from wheelyard.service.settings import Settings

_BUSY_SECONDS = 30


def database_file(settings: Settings) -> Path:
    return settings.data / "wheelyard.db"


def open_engine(settings: Settings, *, foreign_keys: bool = True) -> Engine:
    settings.data.mkdir(parents=True, exist_ok=True)
    database_file(settings).touch(mode=0o600)
    engine = create_engine(
        URL.create("sqlite", database=str(database_file(settings))),
        connect_args={"timeout": _BUSY_SECONDS},
        max_overflow=-1,
    )

    @event.listens_for(engine, "connect")
    def configure(connection: sqlite3.Connection, _: object) -> None:
        connection.isolation_level = None  # we say BEGIN ourselves
        connection.execute("PRAGMA journal_mode=WAL")
        connection.execute("PRAGMA synchronous=NORMAL")
        connection.execute(f"PRAGMA foreign_keys={'ON' if foreign_keys else 'OFF'}")

    @event.listens_for(engine, "begin")
    def begin(connection: Connection) -> None:
        # A reader that turns into a writer fails at once if another has committed, whatever the timeout.
        connection.exec_driver_sql("BEGIN IMMEDIATE" if connection.get_execution_options().get("writes") else "BEGIN")

    return engine


class Database:
    def __init__(self, settings: Settings) -> None:
        self.engine = open_engine(settings)
        self._writer = self.engine.execution_options(writes=True)

    @contextmanager
    def reading(self) -> Iterator[Session]:
        with Session(self.engine, expire_on_commit=False) as session:
            yield session

    @contextmanager
    def writing(self) -> Iterator[Session]:
        """Commits at the end of the block. Keep it short: there is one writer at a time."""
        with Session(self._writer, expire_on_commit=False) as session, session.begin():
            yield session
