"""Backup and restore.

A backup is one tar file with a manifest, the stored files, the projects' records of their downloads, and the database
as an SQLite file, even if it came from PostgreSQL. From format 2 on, the secrets in it are encrypted.
"""

import hashlib
import json
import os
import shutil
import tarfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from sqlalchemy import Connection, Table, func
from sqlmodel import Session, SQLModel, col, select, update

from wheelyard import __version__
from wheelyard.core.archives import damage_as_value_error, open_tar
from wheelyard.core.blobs import is_sha256
from wheelyard.core.damage import DamagedError
from wheelyard.core.errors import ConflictError, InputError
from wheelyard.core.files import CHUNK, add_to_tar, atomic_file, scratch_folder, sha256_of, write_atomically
from wheelyard.core.limits import LARGEST_TEXT_FILE
from wheelyard.core.records import Status
from wheelyard.core.settings import Settings
from wheelyard.core.usage import running_build
from wheelyard.service.audit.entries import entries_set_aside
from wheelyard.service.context import Service, open_service_without_key
from wheelyard.service.database.connection import DATABASE_FILE, Database
from wheelyard.service.database.encryption.key_ring import KEY_FILE, KeyPlace, KeyRing
from wheelyard.service.database.encryption.keys import Key, SecretKeyError
from wheelyard.service.database.encryption.lifecycle import discard_unreadable_secrets, first_key, mark_fully_encrypted
from wheelyard.service.database.encryption.state import keys_in_use, record_keys
from wheelyard.service.database.migrate import migrate
from wheelyard.service.database.summaries import SUMMARY_TABLES
from wheelyard.service.database.tables import (
    BuildRow,
    FactRow,
    ProjectRow,
    TokenRow,
    WheelhouseRow,
    WheelRow,
    WorkerRow,
    now,
)
from wheelyard.service.maintenance.checking import describe_lost, live_wheels, needed_files
from wheelyard.service.maintenance.ownership import claim_store, database_id, mark_releases
from wheelyard.service.maintenance.retention import expire_rows
from wheelyard.service.wheelhouses.requests import remove_rows
from wheelyard.storage.download_records import download_records, is_record_key
from wheelyard.storage.interface import Storage
from wheelyard.storage.kept_records import read_record
from wheelyard.storage.store import key_of

FORMAT = 2

_MANIFEST = "manifest.json"
_ADMIN_TOKEN = "admin-token"
_DATA_FILES = (_ADMIN_TOKEN, "known_hosts")
_SMALL_FILES = (*_DATA_FILES, KEY_FILE)
# These tables identify a running installation. A restored copy must get its own workers and ids.
_LEFT_OUT = {WorkerRow.__tablename__, FactRow.__tablename__}
_OWN_KEY = {"secret_key": None, "secret_key_file": None}
_ROWS_AT_ONCE = 200


@dataclass
class Contents:
    builds: int = 0
    files: int = 0
    # Files that the database refers to, but that were missing or damaged.
    lacking: list[str] = field(default_factory=list)
    # The id of the key that the secrets are encrypted with, and whether the backup holds that key.
    key: str | None = field(default=None, compare=False)
    has_key: bool = field(default=False, compare=False)
    # Secrets that a restore had to leave out, for lack of their key.
    discarded: list[str] = field(default_factory=list)


def back_up(service: Service, target: Path, *, without_key: bool = False) -> Contents:
    """Write a backup to `target`: a snapshot of the database, and the stored files that it refers to.

    It holds the key only if Wheelyard made that by itself: an admin who never saw the key must be able to restore.
    """
    keys = service.db.keys
    has_key = not (without_key or keys.place.is_given)
    with service.db.reading() as session:
        key = keys.find(keys_in_use(session.connection())[0])
    with (
        _working_copy(service.settings, target.parent) as (folder, settings),
        _opened(settings, KeyRing(keys.place, [key])) as copy,
        atomic_file(target, 0o600) as output,
        tarfile.open(fileobj=output, mode="w") as archive,
    ):
        with service.db.reading() as source, copy.writing() as session:
            record_keys(session.connection(), [key.id])
            _copy_tables(source.connection(), session.connection())
            builds, names = _count_builds(session), needed_files(session)
        manifest = {"format": FORMAT, "version": __version__, "made_at": now().isoformat()}
        add_to_tar(archive, _MANIFEST, json.dumps(manifest).encode())
        added = {sha256 for sha256 in names if _add_stored(archive, service, sha256, folder)}
        with service.db.reading() as live, copy.writing() as session:
            _follow_retention(live, session)
            lacking = _lacking(service, session, added)
        _add_download_records(archive, service.artifacts.storage)
        for name in _DATA_FILES:
            with suppress(FileNotFoundError):
                content = (service.settings.data / name).read_bytes()
                add_to_tar(archive, name, key.encrypt(content.decode()).encode() if name == _ADMIN_TOKEN else content)
        if has_key:
            add_to_tar(archive, KEY_FILE, f"{key.text}\n".encode())
        copy.engine.dispose()  # closing it merges the WAL into the database file
        add_to_tar(archive, f"{sha256_of(folder / DATABASE_FILE)}.db", folder / DATABASE_FILE)
        output.flush()
        os.fsync(output.fileno())
    return Contents(builds, len(added), lacking, key.id, has_key)


def restore(settings: Settings, source: Path, *, without_secrets: bool = False) -> Contents:
    """Restore a backup into an empty installation.

    The rows are inserted last, in one transaction, so a failed restore can be run again.
    """
    with (
        _working_copy(settings, settings.data, migrated=False) as (folder, copy_settings),
        running_build(settings.data),
    ):
        service = open_service_without_key(settings)
        with service.db.reading() as session:
            _require_empty(session)
        restored = _unpack(source, service, folder)
        migrate(copy_settings)
        has_key, keys = (folder / KEY_FILE).exists(), KeyRing(KeyPlace(copy_settings), service.db.keys.place.read())
        with _opened(copy_settings, keys) as copy:
            old_key, discarded = _unlock(copy, service.db.keys.place, without_secrets)
        files = _data_files(folder, keys, without_secrets)
        with _opened(copy_settings, keys) as copy, copy.reading() as old:
            mark_releases(service.artifacts.storage, live_wheels(old))
            contents = Contents(_count_builds(old), len(restored), _lacking(service, old, restored))
        contents.has_key, contents.discarded = has_key, discarded
        with service.db.writing() as session:
            own_id = database_id(session)
        claim_store(service.artifacts.storage, own_id)
        with _opened(copy_settings, keys) as copy, copy.reading() as old, service.db.writing() as session:
            _require_empty(session)
            contents.key = first_key(service.db.keys.place, otherwise=old_key).id
            record_keys(session.connection(), [contents.key])
            with entries_set_aside(session):
                _copy_tables(old.connection(), session.connection())
            # The workers of running builds belong to the old installation. Expire their leases, so the builds are
            # requeued.
            session.exec(update(BuildRow).where(col(BuildRow.status) == Status.RUNNING).values(lease_expires_at=now()))
        mark_fully_encrypted(service.db)
        for name, text in files.items():
            write_atomically(settings.data / name, text, 0o600)
    return contents


def _unlock(copy: Database, own_place: KeyPlace, without_secrets: bool) -> tuple[Key | None, list[str]]:
    """Return the backup's key, if it has one and that is at hand, and the secrets that were given up."""
    with copy.reading() as session:
        key_ids = keys_in_use(session.connection())
    try:
        return next(map(copy.keys.find, key_ids), None), []
    except SecretKeyError:
        if without_secrets:
            return None, discard_unreadable_secrets(copy)
        raise SecretKeyError(
            "no-secret-key",
            f"The backup's secrets are encrypted with the key {key_ids[0]}. Neither the backup nor {own_place} has it.",
            "Put that key there, or set WHEELYARD_SECRET_KEY to it, and restore again. If it is lost for good, "
            "add --without-secrets. The database is still empty.",
        ) from None


def _data_files(folder: Path, keys: KeyRing, without_secrets: bool) -> dict[str, str]:
    files = {}
    for name in (name for name in _DATA_FILES if (folder / name).exists()):
        try:
            files[name] = keys.decrypt((folder / name).read_text())
        except SecretKeyError as error:
            if not without_secrets:
                raise InputError(
                    "bad-backup",
                    f"{name} in the backup is damaged.",
                    "Give another backup, or add --without-secrets. The database is still empty.",
                ) from error
    return files


def _unpack(source: Path, service: Service, folder: Path) -> set[str]:
    """Unpack a backup, and return the hashes of the files added to the store.

    Each stored file, record and database is checked against the hash in its name. Only a record's name becomes a path.
    """
    restored, staged = set(), folder / "member"
    try:
        with damage_as_value_error(), open_tar(source, "r|*") as archive:
            for position, member in enumerate(archive):
                if (content := archive.extractfile(member) if member.isfile() else None) is None:
                    continue
                if position == 0:
                    _check_manifest(json.loads(content.read(4096)) if member.name == _MANIFEST else None)
                    continue
                if member.issparse() or (member.name in _SMALL_FILES and member.size > LARGEST_TEXT_FILE):
                    raise ValueError(f"{member.name[:100]} in it is sparse, or over {LARGEST_TEXT_FILE >> 20} MiB")
                with staged.open("wb") as file:
                    shutil.copyfileobj(content, file, CHUNK)
                sha256 = member.name.rpartition("/")[2].removesuffix(".db")
                if member.name in _SMALL_FILES:
                    staged.rename(folder / member.name).read_text()  # a damaged one must fail before any row is added
                elif not is_sha256(sha256) or sha256_of(staged) != sha256:
                    raise ValueError(f"{member.name[:100]} in it is damaged")
                elif member.name.endswith(".db"):
                    staged.rename(folder / DATABASE_FILE)
                elif is_record_key(key := member.name.rpartition("/")[0]):
                    # A store that survived has the newer record.
                    service.artifacts.storage.write(key, staged, only_new=True)
                else:
                    restored.add(service.artifacts.add(staged).sha256)
        if not (folder / DATABASE_FILE).exists():
            raise ValueError("it ends before its database")
    except (ValueError, FileNotFoundError, IsADirectoryError) as error:
        raise InputError(
            "bad-backup",
            f"{source} is not a complete backup: {getattr(error, 'strerror', None) or error}.",
            "Give a file that `wheelyard backup` wrote. The database is still empty.",
        ) from error
    return restored


def _check_manifest(manifest: object) -> None:
    if not isinstance(manifest, dict) or not isinstance(manifest.get("format"), int):
        raise ValueError("it has no manifest")
    if manifest["format"] > FORMAT:
        raise InputError(
            "newer-backup",
            f"The backup has format {manifest['format']}, and this version reads up to {FORMAT}.",
            f"Restore it with Wheelyard {str(manifest.get('version'))[:20]} or later.",
        )


def _require_empty(session: Session) -> None:
    if session.exec(select(ProjectRow.id)).first() or session.exec(select(TokenRow.id)).first():
        raise ConflictError(
            "not-empty",
            "This installation already has projects or tokens, and a restore never replaces data.",
            "Point WHEELYARD_DATA at an empty folder, and WHEELYARD_DATABASE_URL, if set, at an empty database.",
        )


@contextmanager
def _working_copy(settings: Settings, parent: Path, *, migrated: bool = True) -> Iterator[tuple[Path, Settings]]:
    with scratch_folder(parent) as folder:
        copy = settings.model_copy(update={"data": folder, "database_url": None, **_OWN_KEY})
        if migrated:
            migrate(copy)
        yield folder, copy


@contextmanager
def _opened(settings: Settings, keys: KeyRing) -> Iterator[Database]:
    database = Database(settings, keys)
    try:
        yield database
    finally:
        database.engine.dispose()


def _copy_tables(source: Connection, target: Connection) -> None:
    """Copy the summaries too, in place of what the triggers make of the rows."""
    tables = [table for table in SQLModel.metadata.sorted_tables if table.name not in _LEFT_OUT]
    for table in sorted(tables, key=lambda table: table.name in SUMMARY_TABLES):
        if table.name in SUMMARY_TABLES:
            target.execute(table.delete())
        found = source.execute(table.select(), execution_options={"yield_per": _ROWS_AT_ONCE})
        with _loading(target, table):
            for rows in found.mappings().partitions():
                target.execute(table.insert(), [dict(row) for row in rows])


@contextmanager
def _loading(target: Connection, table: Table) -> Iterator[None]:
    if target.dialect.name != "postgresql":
        yield
        return
    # A total gets slower to update each time that one transaction updates it.
    target.exec_driver_sql(f"ALTER TABLE {table.name} DISABLE TRIGGER USER")
    yield
    target.exec_driver_sql(f"ALTER TABLE {table.name} ENABLE TRIGGER USER")
    if (counter := table.autoincrement_column) is not None:
        sequence = func.pg_get_serial_sequence(table.name, counter.name)
        target.execute(select(func.setval(sequence, func.coalesce(func.max(counter), 0) + 1, False)))


def _follow_retention(live: Session, copy: Session) -> None:
    """Remove from the copy the wheels and wheelhouses that retention removed while the files were being copied."""
    stored = set(live.exec(select(WheelRow.id).where(col(WheelRow.removed_at).is_(None))))
    for wheel in live_wheels(copy):
        if wheel.id not in stored:  # the rows of a removed project are gone altogether
            expire_rows(copy, [wheel.id])
    kept = set(live.exec(select(WheelhouseRow.id)))
    for wheelhouse in copy.exec(select(WheelhouseRow).where(col(WheelhouseRow.finished_at).is_not(None))).all():
        if wheelhouse.id not in kept:
            remove_rows(copy, wheelhouse)


def _count_builds(session: Session) -> int:
    return session.exec(select(func.count()).select_from(BuildRow)).one()


def _lacking(service: Service, session: Session, present: set[str]) -> list[str]:
    return list(describe_lost(service.artifacts, session, needed_files(session).keys() - present).values())


def _add_download_records(archive: tarfile.TarFile, storage: Storage) -> None:
    """Without these, a restored project would take changed content for new."""
    for entry in download_records(storage):
        if record := read_record(storage, entry.key):
            add_to_tar(archive, f"{entry.key}/{hashlib.sha256(record).hexdigest()}", record)


def _add_stored(archive: tarfile.TarFile, service: Service, sha256: str, folder: Path) -> bool:
    """Add a stored file to the archive. Return False if it is missing or damaged."""
    try:
        # A copy, since the stored file could change between its check and its reading.
        with (path := folder / "member").open("wb") as file:
            service.artifacts.distrust(sha256)
            file.writelines(service.artifacts.read(sha256))
    except DamagedError:
        return False
    add_to_tar(archive, key_of(sha256), path)
    return True
