"""Deletes what removed projects have left. Any step can be interrupted, and is then done again."""

import time

from sqlmodel import col, select

from wheelyard.service.context import Service
from wheelyard.service.database.tables import RemovalRow, now
from wheelyard.service.removal.files import delete_files
from wheelyard.service.removal.rows import delete_rows

_REQUEST_SECONDS = 2


def delete_first_rows(service: Service, name: str) -> None:
    """Do as much as a request can wait for, so that a project of usual size is gone when its admin looks."""
    deadline = time.monotonic() + _REQUEST_SECONDS
    for removal in _unfinished(service):
        for _ in delete_rows(service.db, removal.project_id) if removal.name == name else ():
            if time.monotonic() > deadline:
                return


def finish_removals(service: Service) -> None:
    unfinished = _unfinished(service)
    # Rows first, since they hold names, and do not depend on a store that may be down.
    for removal in unfinished:
        for _ in delete_rows(service.db, removal.project_id):
            pass
    for removal in unfinished:
        delete_files(service, removal)
        with service.db.writing() as session:
            session.get_one(RemovalRow, removal.project_id).finished_at = now()


def _unfinished(service: Service) -> list[RemovalRow]:
    with service.db.reading() as session:
        return list(session.exec(select(RemovalRow).where(col(RemovalRow.finished_at).is_(None))))
