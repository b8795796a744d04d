"""The disk space of an SQLite database. It needs some to record a removal, even one that is meant to free space."""

import os
import shutil
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from sqlalchemy import Table, literal, select
from sqlalchemy.exc import DatabaseError
from sqlmodel import Session

from wheelyard.core.errors import ServiceError
from wheelyard.core.settings import Settings
from wheelyard.service.database.connection import Database

_SPARE_FILE = "room-for-gc"
_SPARE_BYTES = 4 << 20
# Several times the size at which SQLite starts its journal again by itself.
_TIGHT_BYTES = 32 << 20
_NO_ROOM = ("SQLITE_FULL", "SQLITE_IOERR_SHMSIZE")
_PAGES_AT_ONCE = 32
# Rewriting a database stops all other writers.
_LARGEST_REWRITE = 256 << 20
_ERASE_WAIT_SECONDS = 5


def is_tight(folder: Path) -> bool:
    return folder.exists() and shutil.disk_usage(folder).free < _TIGHT_BYTES


def keep_spare_room(settings: Settings) -> None:
    """Set disk space aside for retention, unless there is hardly any."""
    disk = shutil.disk_usage(settings.data)
    size = min(_SPARE_BYTES, disk.total // 16)
    if settings.database_url is None and disk.free >= 2 * size:
        _allocate(settings.data / _SPARE_FILE, size)


@contextmanager
def using_spare_room(settings: Settings) -> Iterator[None]:
    """On a full disk, free the spare room until the block ends."""
    spare, size = settings.data / _SPARE_FILE, 0
    if is_tight(settings.data):
        with suppress(FileNotFoundError):
            size = spare.stat().st_size
            spare.unlink()
    try:
        yield
    except (DatabaseError, sqlite3.DatabaseError, ServiceError) as error:
        cause = error.__cause__ if isinstance(error, ServiceError) else error
        if getattr(getattr(cause, "orig", cause), "sqlite_errorname", None) not in _NO_ROOM:
            raise
        raise ServiceError(
            "disk-full",
            f"The disk of {settings.data} has no room for the database to record a removal.",
            "Free a few megabytes by hand, or lower WHEELYARD_KEEP_CACHES. Then run `wheelyard gc` again.",
        ) from error
    finally:
        if size:
            _allocate(spare, min(size, shutil.disk_usage(settings.data).free))


def _allocate(path: Path, size: int) -> None:
    with suppress(OSError), path.open("ab") as file:
        if file.tell() < size:
            os.posix_fallocate(file.fileno(), 0, size)


@contextmanager
def writing_thriftily(db: Database) -> Iterator[Session]:
    """Open a write transaction. On a full disk, the next one reuses its part of the journal."""
    with db.writing() as session:
        yield session
    if db.engine.name == "sqlite" and is_tight(_folder_of(db)):
        with _connected(db) as connection:
            connection.execute("PRAGMA wal_checkpoint(PASSIVE)")


def shrink(db: Database) -> None:
    """Give the database's unused pages and its journal back to the disk. PostgreSQL sees to that itself."""
    if db.engine.name != "sqlite":
        return
    with _connected(db) as connection:
        unused, pages, page_size, incremental = (
            connection.execute(f"PRAGMA {name}").fetchone()[0]
            for name in ("freelist_count", "page_count", "page_size", "auto_vacuum")
        )
        used = (pages - unused) * page_size
        if incremental:
            while unused > 0:
                tight = is_tight(_folder_of(db))
                step = _PAGES_AT_ONCE * (1 if tight else 32)
                connection.executescript(f"PRAGMA incremental_vacuum({step}); PRAGMA wal_checkpoint(PASSIVE)")
                unused -= step
        elif unused > pages / 2 and used < min(_LARGEST_REWRITE, shutil.disk_usage(_folder_of(db)).free / 3):
            # A database of an earlier version can shrink only by a rewrite, after which it is like a new one.
            connection.executescript("PRAGMA auto_vacuum=INCREMENTAL; VACUUM")
        connection.executescript("PRAGMA busy_timeout=200; PRAGMA wal_checkpoint(TRUNCATE)")  # a backup may be reading


def erase_old_values(db: Database, tables: list[Table], *, however_long: bool) -> bool:
    """Rewrite the database, so that replaced values are in neither its free space nor SQLite's journal.

    Return False if that cannot be done now: the disk lacks room, or another process keeps a transaction open.
    """
    with db.reading() as session:
        used = [table.name for table in tables if session.scalar(select(literal(1)).select_from(table).limit(1))]
    if not used:
        return True
    if db.engine.name != "sqlite":
        return _rewrite_tables(db, used)
    with suppress(sqlite3.OperationalError), _connected(db) as connection:
        size = connection.execute("SELECT page_count * page_size FROM pragma_page_count, pragma_page_size").fetchone()
        if (however_long or size[0] < _LARGEST_REWRITE) and 2 * size[0] < shutil.disk_usage(_folder_of(db)).free:
            connection.executescript("PRAGMA auto_vacuum=INCREMENTAL; VACUUM")
            connection.execute(f"PRAGMA busy_timeout={_ERASE_WAIT_SECONDS * 1000}")
            is_busy, *_ = connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()
            return not is_busy
    return False


def _rewrite_tables(db: Database, names: list[str]) -> bool:
    quote = db.engine.dialect.identifier_preparer.quote
    with closing(db.engine.raw_connection()) as pooled, suppress(db.engine.dialect.loaded_dbapi.OperationalError):
        connection = pooled.driver_connection
        pooled.detach()
        assert connection is not None
        connection.autocommit = True
        connection.execute(f"SET lock_timeout = '{_ERASE_WAIT_SECONDS}s'")
        # ANALYZE replaces the sample values in PostgreSQL's statistics.
        connection.execute(f"VACUUM (FULL, ANALYZE) {', '.join(map(quote, names))}")
        return True
    return False


def _folder_of(db: Database) -> Path:
    return Path(db.engine.url.database or "").parent


@contextmanager
def _connected(db: Database) -> Iterator[sqlite3.Connection]:
    """Yield a connection outside any transaction, which is not used again."""
    with closing(db.engine.raw_connection()) as pooled:
        connection = pooled.driver_connection
        pooled.detach()
        assert isinstance(connection, sqlite3.Connection)
        yield connection
