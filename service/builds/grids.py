"""Turns a request into the rows of its grid.

The service cannot read a source's own recipe. So it queues the grid that it can work out, and each row keeps the
request in `open_grid`. The first worker to fetch the source then settles the grid, with that recipe's [matrix].
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from pydantic import TypeAdapter
from sqlmodel import Session, col, select

from wheelyard.core.errors import CancelledError, InputError, SkippedError
from wheelyard.core.grids import DEFAULT_AXES, NO_MATRIX, Axes, GridRequest, UsualGrid, too_many_builds
from wheelyard.core.limits import LARGEST_MATRIX
from wheelyard.core.records import Status
from wheelyard.core.settings import Settings
from wheelyard.core.targets import Target
from wheelyard.recipes.reading import parse_recipe
from wheelyard.service.builds.claims import Claim
from wheelyard.service.builds.ending import end_build
from wheelyard.service.builds.scheduling import estimate_needs
from wheelyard.service.database.tables import BuildRow, ProjectRow, columns_of

_STORED_REQUEST = TypeAdapter(GridRequest)
_SHARED_COLUMNS = {
    *("pull_request", "from_fork"),
    *("ref", "ref_namespace", "wanted_commit", "commit", "requested_by"),
    *("priority", "task", "verify", "refresh", "with_sdist", "created_at", "matrix"),
}


class LeftOutError(SkippedError):
    def __init__(self) -> None:
        super().__init__(
            "not-in-matrix",
            "It was queued before the source's recipe was read, and is not in that recipe's [matrix].",
            "To build it anyway, name its Python, platform and GPU choice in a new request.",
        )


def queue_grid(
    session: Session, project: ProjectRow, shared: dict[str, Any], asked: Axes, defaults: Axes
) -> list[BuildRow]:
    """Add a row for each cell. `shared` has the columns that are the same in all."""
    request = GridRequest(asked, defaults.over(replace(DEFAULT_AXES, python=tuple(project.pythons))))
    usual, is_final = _stored_matrix(project)
    open_grid = None if is_final else _STORED_REQUEST.dump_python(request, mode="json")
    rows = _add_rows(session, project, shared | {"open_grid": open_grid}, request.targets(usual))
    for row in rows if len(rows) > 1 else []:
        row.matrix = rows[0].id
    return rows


def take_cell(claim: Claim, usual: UsualGrid) -> None:
    """Settle the claimed build's grid, and bring `claim.build` up to date. Raise if the grid has no cell for it."""
    with claim.writing() as (session, build):
        added = _settle_grid(session, claim.service.settings, build, usual)
    if added:
        claim.service.broker.wake(len(added))
    if build.open_grid:
        raise LeftOutError
    claim.build.sqlmodel_update(columns_of(build.target) | {"open_grid": None})


def _settle_grid(session: Session, settings: Settings, build: BuildRow, usual: UsualGrid) -> list[BuildRow]:
    """Give each cell of a running build's grid a row, unless that is done. Return the rows that were added.

    A row that is left open afterwards has no cell, and is skipped.
    """
    rows = rows_of_matrix(session, build.matrix) if build.matrix else [build]
    if not all(row.open_grid for row in rows):
        return []
    if build.cancel_requested:
        raise CancelledError
    project = session.get_one(ProjectRow, build.project_id)
    vacant, spare = dict.fromkeys(_STORED_REQUEST.validate_python(build.open_grid).targets(usual)), []
    for row in rows:
        if row.target in vacant:
            del vacant[row.target]
            row.open_grid = None
        elif not (Status(row.status).ended or row.cancel_requested):
            spare.append(row)
    spare.sort(key=lambda row: row.status == Status.QUEUED)  # rows that have a worker get a cell first
    for row, target in zip(spare, vacant, strict=False):
        row.sqlmodel_update(columns_of(target) | {"open_grid": None})
        estimate_needs(project, row)
    for row in spare[len(vacant) :]:
        if row.status == Status.QUEUED:
            end_build(session, settings, row, LeftOutError())
    missing = list(vacant)[len(spare) :]
    if len(rows) + len(missing) > LARGEST_MATRIX:
        raise too_many_builds()
    if missing and not build.matrix:
        build.matrix, build.wanted_commit = build.id, build.commit
    return _add_rows(session, project, build.model_dump(include=_SHARED_COLUMNS), missing)


def rows_of_matrix(session: Session, matrix: int) -> list[BuildRow]:
    return list(session.exec(select(BuildRow).where(BuildRow.matrix == matrix).order_by(col(BuildRow.id))))


def _stored_matrix(project: ProjectRow) -> tuple[UsualGrid, bool]:
    """Return the [matrix] of the project's stored recipe, and whether the source's recipe has no say."""
    try:
        recipe = parse_recipe(project.recipe or "")
    except InputError:
        return NO_MATRIX, False  # the worker reports the recipe's error
    return recipe.matrix.grid, bool(project.recipe) and not recipe.inherit


def _add_rows(session: Session, project: ProjectRow, shared: dict[str, Any], cells: Sequence[Target]) -> list[BuildRow]:
    rows = [BuildRow(project_id=project.id, **shared, **columns_of(cell)) for cell in cells]
    for row in rows:
        estimate_needs(project, row)
    session.add_all(rows)
    session.flush()
    return rows
