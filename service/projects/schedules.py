"""Keeps a project's row in the `schedule` table in step with its settings."""

from sqlmodel import Session, col, delete

from wheelyard.core.addresses import followed_name
from wheelyard.core.cron import Cron
from wheelyard.service.database.tables import ProjectRow, ScheduledRequestRow, ScheduleRow, now


def plan_next_run(session: Session, project: ProjectRow) -> None:
    """Call this when the project's schedule or source has changed."""
    row, follows = session.get(ScheduleRow, project.id), followed_name(project.source)
    if row and (project.schedule is None or row.follows != follows):
        session.exec(delete(ScheduledRequestRow).where(col(ScheduledRequestRow.project_id) == project.id))
        session.delete(row)
        session.flush()
        row = None
    if project.schedule is None:
        return
    due_at = Cron.parse(project.schedule).next_after(now())
    row = row or ScheduleRow(project_id=project.id, due_at=due_at, follows=follows)
    row.due_at, row.failures = due_at, 0
    session.add(row)
