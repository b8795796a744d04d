"""Deletes a removed project's stored files, except those that a wheelhouse or another project's lock needs."""

from sqlmodel import col, delete, func, select

from wheelyard.core.channels import RELEASE
from wheelyard.service.builds.follow_ups import live_bundles
from wheelyard.service.context import Service
from wheelyard.service.database.tables import FreedFileRow, RemovalRow, WheelRow, cache_scope
from wheelyard.service.maintenance.checking import needed_files
from wheelyard.service.maintenance.ownership import database_id, require_own_store, unmark_release
from wheelyard.service.maintenance.retention import busy_since, delete_unused_files
from wheelyard.storage.kept_records import kept_records
from wheelyard.storage.project_folders import project_entries
from wheelyard.storage.store import key_of

_FILES_AT_ONCE = 200


def delete_files(service: Service, removal: RemovalRow) -> None:
    """Call this once its rows are gone. A file that a running build may be using is left to retention."""
    storage, since = service.artifacts.storage, busy_since(service)
    own = col(FreedFileRow.project_id) == removal.project_id
    with service.db.writing() as session:
        own_id = database_id(session)
    require_own_store(storage, own_id)
    for entry in list(project_entries(storage, cache_scope(removal.project_id, removal.name))):
        storage.delete(entry.key)
    with service.db.reading() as session:
        if not (freed := set(session.exec(select(FreedFileRow.sha256).where(own)))):
            return
        newest_row = session.exec(select(func.max(WheelRow.id))).one() or 0
        unneeded = freed - needed_files(session).keys() - live_bundles(session)
        others = select(WheelRow).where(WheelRow.channel == RELEASE, ~col(WheelRow.rejected))
        released = {sha256 for wheel in session.exec(others) for sha256 in wheel.files}
    # First, so that no later build looks for a wheel that its lock gave before.
    for entries, files in list(kept_records(storage)):
        for entry in entries if files and not unneeded.isdisjoint(files.hashes) else ():
            storage.delete(entry.key)
    remaining = sorted(freed)
    for start in range(0, len(remaining), _FILES_AT_ONCE):
        batch = remaining[start : start + _FILES_AT_ONCE]
        for sha256 in batch:
            if sha256 not in released:  # or it would be kept for ever, and not just while it is needed
                unmark_release(storage, sha256)
        stored = filter(None, (storage.entry(key_of(sha256)) for sha256 in batch if sha256 in unneeded))
        list(delete_unused_files(service, stored, {}, since, newest_row))
        with service.db.writing() as session:
            session.exec(delete(FreedFileRow).where(own, col(FreedFileRow.sha256).in_(batch)))
