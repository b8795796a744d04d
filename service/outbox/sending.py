"""Sends the calls that are due. A lease keeps each with one process at a time. Delivery is at least once."""

import logging
import threading
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime, timedelta

import httpx
from sqlalchemy.exc import SQLAlchemyError
from sqlmodel import col, select, update

from wheelyard.core.errors import WheelyardError
from wheelyard.core.limits import LONGEST_NOTICE_DELAY
from wheelyard.service.context import Service
from wheelyard.service.database.tables import CallRow, ProjectRow, now
from wheelyard.service.outbox.kinds import CallError, DueCall, Kind

_FIRST_WAIT_SECONDS = 30
_LONGEST_ERROR = 2000
_log = logging.getLogger(__name__)


def send_due_calls(service: Service, client: httpx.Client, kind: Kind) -> None:
    while row := _take_next(service, kind):
        with _keeping_lease(service, row):
            failure = _send(service, client, kind, row)
        if failure:
            _log.warning("%s failed, attempt %d of %d: %s", row.title, row.tries, kind.most_tries, failure)
        _record(service, kind, row, failure)


def _take_next(service: Service, kind: Kind) -> CallRow | None:
    free = col(CallRow.lease_expires_at).is_(None) | (col(CallRow.lease_expires_at) < now())
    due = select(CallRow).where(CallRow.kind == kind.name, col(CallRow.due_at) <= now(), free)
    due = due.order_by(col(CallRow.due_at)).limit(1)
    with service.db.reading() as session:
        if session.exec(due).first() is None:
            return None
    with service.db.writing() as session:
        if row := session.exec(due).first():
            row.tries, row.lease, row.lease_expires_at = row.tries + 1, uuid.uuid4().hex, _lease_end(service)
        return row


def _lease_end(service: Service) -> datetime:
    return now() + timedelta(seconds=service.settings.lease_seconds)


@contextmanager
def _keeping_lease(service: Service, row: CallRow) -> Iterator[None]:
    over = threading.Event()
    held = update(CallRow).where(col(CallRow.id) == row.id, col(CallRow.lease) == row.lease)

    def renew() -> None:
        while not over.wait(service.settings.lease_seconds / 4):
            with suppress(SQLAlchemyError), service.db.writing() as session:
                session.exec(held.values(lease_expires_at=_lease_end(service)))

    threading.Thread(target=renew, name=f"call-{row.id}", daemon=True).start()
    try:
        yield
    finally:
        over.set()


def _send(service: Service, client: httpx.Client, kind: Kind, row: CallRow) -> CallError | None:
    try:
        with service.db.reading() as session:
            project = session.get_one(ProjectRow, row.project_id)
        kind.send(DueCall(service, client, project, row.build_id, row.key, row.payload))
    except CallError as error:
        return error
    except WheelyardError as error:
        return CallError(f"{error.message} {error.hint}")
    except Exception as error:
        _log.exception("%s hit an unforeseen error", row.title)
        # Its text could hold a secret.
        return CallError(f"An unforeseen {type(error).__name__}. The worker's log has the details.")
    return None


def _record(service: Service, kind: Kind, taken: CallRow, failure: CallError | None) -> None:
    with service.db.writing() as session:
        row = session.get(CallRow, taken.id)
        if row is None or row.lease != taken.lease:
            return
        row.lease = row.lease_expires_at = None
        if row.version != taken.version:
            return
        if failure is None:
            row.due_at, row.error, row.payload = None, None, {}
            return
        wait = min(max(_FIRST_WAIT_SECONDS * 2 ** (row.tries - 1), failure.wait), LONGEST_NOTICE_DELAY)
        row.error = " ".join(str(failure).replace("\0", " ").split())[:_LONGEST_ERROR] or "It failed."
        row.due_at = None if failure.final or row.tries >= kind.most_tries else now() + timedelta(seconds=wait)
