"""Writes entries of the audit log, and removes old ones."""

import getpass
import logging
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from datetime import timedelta
from enum import StrEnum, auto
from typing import Any, Self

from sqlmodel import Session, col, delete, select

from wheelyard.core.limits import MOST_ANONYMOUS_ENTRIES
from wheelyard.service.context import Service
from wheelyard.service.database.connection import PASSING_ERRORS, Database
from wheelyard.service.database.tables import AuditRow, now

_LONGEST_TEXT = 300
_BATCH = 1000
# Someone may send a token where its name belongs.
_TOKEN = re.compile(r"wy_[\w-]{40,}")


class ActorKind(StrEnum):
    PERSON = auto()
    TOKEN = auto()
    WEBHOOK = auto()
    COMMAND = auto()
    SCHEDULE = auto()
    ANONYMOUS = auto()


class Outcome(StrEnum):
    DONE = auto()
    REFUSED = auto()
    FAILED = auto()


@dataclass(frozen=True)
class Actor:
    kind: ActorKind
    name: str | None = None

    @classmethod
    def at_this_terminal(cls) -> Self:
        try:
            return cls(ActorKind.COMMAND, getpass.getuser())
        except (KeyError, OSError):  # a container's user may have no name
            return cls(ActorKind.COMMAND, f"uid {os.getuid()}")


@dataclass(frozen=True)
class Entry:
    actor: Actor
    action: str
    project: str | None = None
    # As in "build 7".
    subject: str | None = None
    # Only the names of what changed, since a value may be a secret.
    fields: tuple[str, ...] = ()
    detail: str | None = None
    outcome: Outcome = Outcome.DONE
    code: str | None = None
    address: str | None = None


def record(session: Session, entry: Entry, *, replacing: int | None = None) -> int:
    """Add an entry, and return its id. Use the transaction that makes the change, so that neither is stored alone."""
    values: dict[str, Any] = asdict(entry)
    values |= {"actor_kind": entry.actor.kind, "actor": entry.actor.name, "fields": list(entry.fields)}
    values = {name: _printable(value) if isinstance(value, str) else value for name, value in values.items()}
    earlier = session.get(AuditRow, replacing) if replacing else None
    session.add(row := earlier.sqlmodel_update(values) if earlier else AuditRow(**values))
    session.flush()
    if entry.actor.kind is ActorKind.ANONYMOUS:
        anonymous = select(AuditRow.id).where(AuditRow.actor_kind == ActorKind.ANONYMOUS)
        _remove(session, session.exec(anonymous.order_by(col(AuditRow.id).desc()).offset(MOST_ANONYMOUS_ENTRIES)).all())
    return row.id


def record_afterwards(db: Database, entry: Entry, *, replacing: int | None = None) -> None:
    """Add an entry for what has already happened. If the database cannot take it, the process's log does."""
    try:
        with db.writing() as session:
            record(session, entry, replacing=replacing)
    except PASSING_ERRORS:
        logging.getLogger(__name__).warning("The audit log could not store this: %s", _printable(str(entry)))


def remove_old_entries(service: Service) -> None:
    oldest = now() - timedelta(days=service.settings.audit_days)
    while True:
        with service.db.reading() as session:
            ids = session.exec(select(AuditRow.id).where(AuditRow.at < oldest).limit(_BATCH)).all()
        if not ids:
            return
        with service.db.writing() as session:
            _remove(session, ids)


@contextmanager
def entries_set_aside(session: Session) -> Iterator[None]:
    """Empty the log for a restore, whose entries have ids of their own, and then add its entries back after those."""
    own = [row.model_dump(exclude={"id"}) for row in session.exec(select(AuditRow).order_by(col(AuditRow.id)))]
    session.exec(delete(AuditRow))
    yield
    session.add_all(AuditRow(**values) for values in own)


def _remove(session: Session, ids: Sequence[int]) -> None:
    if ids:
        session.exec(delete(AuditRow).where(col(AuditRow.id).in_(ids)))


def _printable(text: str) -> str:
    return "".join(char if char.isprintable() else "?" for char in _TOKEN.sub("wy_…", text)[:_LONGEST_TEXT])
