"""Changes a project's settings, and keeps its queued builds consistent with them."""

from functools import cache
from typing import Any

from sqlmodel import Session, col, select, update

from wheelyard.core.records import Status, Task
from wheelyard.service.access.principals import Principal
from wheelyard.service.builds.scheduling import estimate_needs
from wheelyard.service.database.tables import BuildRow, ProjectRow
from wheelyard.service.projects.registration import ProjectChange, store_project_change


def change_project(session: Session, who: Principal, name: str, change: ProjectChange) -> ProjectRow:
    """Apply the change. If it sets the recipe, recalculate the resources that the project's queued builds need."""
    project = store_project_change(session, who, name, change)
    if "recipe" in change.model_fields_set:
        _estimate_needs_again(session, project)
    return project


def _estimate_needs_again(session: Session, project: ProjectRow) -> None:
    @cache
    def needs_of(python: str, variant: str, platform: str, ref: str | None) -> dict[str, Any]:
        sample = BuildRow(project_id=project.id, python=python, variant=variant, platform=platform, ref=ref)
        estimate_needs(project, sample)
        return sample.needs

    target = (BuildRow.python, BuildRow.variant, BuildRow.platform, BuildRow.ref)
    queued = select(BuildRow.id, BuildRow.needs).add_columns(*map(col, target))
    queued = queued.where(col(BuildRow.task).in_((Task.BUILD, Task.PREFLIGHT)), col(BuildRow.project_id) == project.id)
    rows = session.execute(queued.where(col(BuildRow.status) == Status.QUEUED)).all()
    if changes := [{"id": row.id, "needs": needs} for row in rows if (needs := needs_of(*row[2:])) != row.needs]:
        session.execute(update(BuildRow), changes)
