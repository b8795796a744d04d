"""The workers that have reported lately."""

from datetime import timedelta

from sqlmodel import Session, col, delete, select

from wheelyard.service.database.tables import WorkerRow, now

_SILENCE = timedelta(seconds=30)


def report_in(session: Session, worker: WorkerRow) -> None:
    session.exec(delete(WorkerRow).where(col(WorkerRow.seen_at) < now() - _SILENCE))
    session.merge(worker)


def sign_off(session: Session, name: str) -> None:
    session.exec(delete(WorkerRow).where(col(WorkerRow.name) == name))


def live_workers(session: Session) -> list[WorkerRow]:
    return list(session.exec(select(WorkerRow).where(WorkerRow.seen_at >= now() - _SILENCE).order_by(WorkerRow.name)))
