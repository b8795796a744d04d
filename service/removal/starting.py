"""The one transaction that removes a project for its users. What it leaves is deleted by `finishing.py`."""

from sqlmodel import Session, col, func, select, update

from wheelyard.core.errors import CancelledError, ConflictError
from wheelyard.core.records import ReleaseStatus, Status
from wheelyard.service.database.tables import (
    BuildRow,
    ProjectRow,
    ReleaseRow,
    RemovalRow,
    ReservedNameRow,
    WheelRow,
    now,
)
from wheelyard.service.projects.schedules import plan_next_run
from wheelyard.service.releases.holding import OPEN
from wheelyard.service.removal.summary import RemovalSummary, owned_names, tokens_limited_to


def require_confirmation(summary: RemovalSummary, confirmed: str | None, how: str) -> None:
    if confirmed != summary.project:
        message = f"Removing {summary.project!r} cannot be undone, and was not confirmed."
        raise ConflictError("not-confirmed", " ".join([message, *summary.consequences]), how)


def start_removal(session: Session, project: ProjectRow) -> None:
    for name in owned_names(session, project):
        session.merge(ReservedNameRow(name=name, project_id=project.id))
    for token in tokens_limited_to(session, project.id):
        if others := [each for each in token.project_ids or () if each != project.id]:
            token.project_ids = others
        else:
            token.revoked_at = token.revoked_at or now()
    _cancel_builds(session, project)
    waiting = update(ReleaseRow).where(col(ReleaseRow.project_id) == project.id, col(ReleaseRow.status).in_(OPEN))
    session.exec(waiting.values(status=ReleaseStatus.DROPPED, reason="Its project was removed."))
    last_wheel_id = session.exec(select(func.max(WheelRow.id))).one() or 0
    session.add(RemovalRow(project_id=project.id, name=project.name, last_wheel_id=last_wheel_id))
    # This is not a valid name, so no request finds it. Every other column goes back to its default, secrets too.
    emptied = ProjectRow(name=f"{project.name} (removed {project.id})", source="", removed_at=now())
    for column in ProjectRow.model_fields.keys() - {"id", "created_at"}:
        setattr(project, column, getattr(emptied, column))
    plan_next_run(session, project)


def _cancel_builds(session: Session, project: ProjectRow) -> None:
    """A running build ends without waiting for its worker, whose claim then fails at every write."""
    unended = col(BuildRow.project_id) == project.id, col(BuildRow.status).in_((Status.QUEUED, Status.RUNNING))
    ending = {"status": Status.CANCELLED, "error": CancelledError().problem.model_dump(), "finished_at": now()}
    session.exec(update(BuildRow).where(*unended).values(cancel_requested=True, lease_expires_at=None, **ending))
