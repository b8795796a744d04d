"""The entry of the request that is being served.

The route's access rule begins it. The rows that the request writes fill it in, and it is stored in the same
transaction as they are. So a route needs no code for the log, except to `note` what neither its path nor its rows show.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import TypedDict, Unpack

from sqlalchemy import event
from sqlmodel import Session, SQLModel

from wheelyard.service.audit import subjects
from wheelyard.service.audit.entries import Actor, ActorKind, Entry, Outcome, record

_STORING = "audit entry"


class Facts(TypedDict, total=False):
    actor: Actor
    action: str
    project: str | None
    subject: str | None
    fields: tuple[str, ...]
    detail: str | None
    outcome: Outcome
    code: str | None
    address: str | None


@dataclass
class Draft:
    entry: Entry = field(default_factory=lambda: Entry(Actor(ActorKind.ANONYMOUS), ""))
    # False for a request that only reads.
    is_wanted: bool = False
    added_rows: list[SQLModel] = field(default_factory=list)
    stored: Entry | None = None
    stored_id: int | None = None

    def complete(self, session: Session) -> Entry:
        self.entry = subjects.with_project(session, subjects.with_added(self.entry, self.added_rows))
        return self.entry


_current: ContextVar[Draft | None] = ContextVar("draft", default=None)


@contextmanager
def drafting() -> Iterator[Draft]:
    reset = _current.set(draft := Draft())
    try:
        yield draft
    finally:
        draft.is_wanted = False  # a task that the request started may live on
        _current.reset(reset)


def note(**facts: Unpack[Facts]) -> None:
    """Add to this request's entry. Outside a request, this does nothing."""
    if draft := _current.get():
        draft.entry = replace(draft.entry, **facts)


def want_entry(wanted: bool = True) -> None:
    """Say whether this request gets an entry. Its access rule has said yes for a write, and no for a read."""
    if draft := _current.get():
        draft.is_wanted = wanted


@event.listens_for(Session, "before_flush")
def _watch_rows(session: Session, *_: object) -> None:
    if (draft := _current.get()) and draft.is_wanted:
        draft.added_rows += session.new
        note(fields=tuple(sorted({*draft.entry.fields, *subjects.changed_settings(session)})))


@event.listens_for(Session, "before_commit")
def _store_with_the_change(session: Session) -> None:
    draft = _current.get()
    if draft and draft.is_wanted and draft.entry.actor.name and not session.in_nested_transaction():
        session.flush()
        entry = draft.complete(session)
        session.info[_STORING] = (entry, record(session, entry, replacing=draft.stored_id))


@event.listens_for(Session, "after_commit")
def _confirm(session: Session) -> None:
    if (draft := _current.get()) and _STORING in session.info:
        draft.stored, draft.stored_id = session.info.pop(_STORING)


@event.listens_for(Session, "after_rollback")
def _forget_rows(_: Session) -> None:
    if (draft := _current.get()) and draft.is_wanted and draft.stored is None:
        draft.added_rows.clear()
        note(fields=())
