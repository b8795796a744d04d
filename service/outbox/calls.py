"""Adds calls to the outbox, lists them, and retries them by hand."""

from collections import defaultdict
from collections.abc import Collection
from typing import Any

from sqlmodel import Session, col, select

from wheelyard.core.errors import ConflictError
from wheelyard.core.records import Call, CallStatus
from wheelyard.service.database.tables import BuildRow, CallRow, ProjectRow, now
from wheelyard.service.outbox.kinds import Kind


def add_call(
    session: Session, kind: Kind, build: BuildRow | ProjectRow, *, key: str, title: str, payload: dict[str, Any]
) -> None:
    """Add a call in the transaction that causes it. It replaces an older call of this kind with the same key.

    If that one is being sent, this one waits for it, so the receiver gets the newer one last. Give the project
    for a call that has no build.
    """
    project_id, build_id = (build.project_id, build.id) if isinstance(build, BuildRow) else (build.id, None)
    new = CallRow(kind=kind.name, key=key, project_id=project_id, build_id=build_id, title=title, payload=payload)
    row = _row_with_key(session, kind, key) or new
    row.sqlmodel_update(new.model_dump(include={"project_id", "build_id", "title", "payload", "error"}))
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
        found[row.build_id].append(_describe(row))
    return found


def call_with_key(session: Session, kind: Kind, key: str) -> Call | None:
    return _describe(row) if (row := _row_with_key(session, kind, key)) else None


def _row_with_key(session: Session, kind: Kind, key: str) -> CallRow | None:
    return session.exec(select(CallRow).where(CallRow.kind == kind.name, CallRow.key == key)).first()


def _describe(row: CallRow) -> Call:
    status = CallStatus.WAITING if row.due_at else CallStatus.FAILED if row.error else CallStatus.SENT
    return Call(status=status, next_try_at=row.due_at, **row.model_dump(include={"kind", "title", "tries", "error"}))
