"""A project's status badge."""

from sqlmodel import Session, col, select

from wheelyard.core.addresses import split_ref
from wheelyard.core.records import Status, Task
from wheelyard.service.database.tables import BuildRow

_COLOURS = {"passing": "#1a7f37", "failing": "#c62828", "building": "#1f62c9", "no builds": "#656d76"}
_IGNORED = (Status.CANCELLED, Status.SKIPPED)
_OWN_COMMITS = (col(BuildRow.pull_request).is_(None), ~col(BuildRow.from_fork))
_CHARACTER_WIDTH = 7
_PADDING = 12


def badge_state(session: Session, project_id: int, ref: str | None) -> str:
    """Return the state of the newest build request. One failed build makes its whole matrix "failing"."""
    query = select(BuildRow).where(BuildRow.project_id == project_id, col(BuildRow.status).not_in(_IGNORED))
    query = query.where(BuildRow.task == Task.BUILD)
    query = query.where(BuildRow.ref == split_ref(ref)[1]) if ref else query.where(*_OWN_COMMITS)
    newest = session.exec(query.order_by(col(BuildRow.id).desc()).limit(1)).first()
    if newest is None:
        return "no builds"
    matrix = select(BuildRow.status).where(BuildRow.matrix == newest.matrix)
    statuses = set(session.exec(matrix)) - set(_IGNORED) if newest.matrix else {newest.status}
    if statuses & {Status.FAILED, Status.ERRORED}:
        return "failing"
    return "passing" if statuses == {Status.SUCCEEDED} else "building"


def draw_badge(state: str) -> str:
    left, right = (len(text) * _CHARACTER_WIDTH + _PADDING for text in ("wheels", state))
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{left + right}" height="20" role="img" '
        f'aria-label="wheels: {state}"><title>wheels: {state}</title>'
        f'<rect width="{left + right}" height="20" rx="3" fill="{_COLOURS[state]}"/>'
        f'<path d="M3 0H{left}V20H3a3 3 0 0 1-3-3V3a3 3 0 0 1 3-3" fill="#3d444d"/>'
        '<g fill="#fff" font-family="Verdana,DejaVu Sans,sans-serif" font-size="11" text-anchor="middle">'
        f'<text x="{left / 2}" y="14">wheels</text><text x="{left + right / 2}" y="14">{state}</text></g></svg>'
    )
