"""Adds calls to the outbox, lists them, and retries them by hand."""

from collections import defaultdict
from collections.abc import Collection
from typing import Any

from sqlmodel import Session, col, select

from wheelyard.core.errors import ConflictError
from wheelyard.core.records import Call, CallStatus
from wheelyard.service.database.tables import BuildRow, CallRow, now
from wheelyard.service.outbox.kinds import Kind


def add_call(session: Session, kind: Kind, build: BuildRow, *, key: str, title: str, payload: dict[str, Any]) -> None:
    """Add a call in the transaction that causes it. It replaces an older call of this kind with the same key.

    If that one is being sent, this one waits for it, so the receiver gets the newer one last.
    """
    row = session.exec(select(CallRow).where(CallRow.kind == kind.name, CallRow.key == key)).first()
    row = row or CallRow(kind=kind.name, key=key, project_id=build.project_id, title=title, payload=payload)
    row.project_id, row.build_id, row.title, row.payload, row.error = build.project_id, build.id, title, payload, None
    _start_again(row)
    session.add(row)


def retry_calls(session: Session, build: BuildRow) -> None:
    """Send the build's failed calls again now, each with all of its tries."""
    failed = session.exec(select(CallRow).where(CallRow.build_id == build.id, col(CallRow.error).is_not(None))).all()
    if not failed:
        raise ConflictError("no-failed-call", f"No call of build {build.id} has failed.", "There is nothing to retry.")
    for row in failed:
        _start_again(row)


def _start_again(row: CallRow) -> None:
    row.version, row.tries, row.due_at = row.version + 1, 0, now()


def calls_of(session: Session, build_ids: Collection[int]) -> dict[int | None, list[Call]]:
    found: defaultdict[int | None, list[Call]] = defaultdict(list)
    for row in session.exec(select(CallRow).where(col(CallRow.build_id).in_(build_ids)).order_by(col(CallRow.id))):
        status = CallStatus.WAITING if row.due_at else CallStatus.FAILED if row.error else CallStatus.SENT
        shown = row.model_dump(include={"kind", "title", "tries", "error"})
        found[row.build_id].append(Call(status=status, next_try_at=row.due_at, **shown))
    return found
