"""Finds and lists wheelhouses, and converts their rows to the API's models."""

import shlex
from collections.abc import Collection, Sequence
from typing import Any

from pydantic import BaseModel, Field
from sqlmodel import Session, col, select

from wheelyard.core.channels import file_path, wheelhouse_channel
from wheelyard.core.errors import NotFoundError
from wheelyard.core.limits import LARGEST_ID
from wheelyard.core.records import Status, Task
from wheelyard.core.wheelhouses import Package, PackageState, Wheelhouse
from wheelyard.service.access.principals import Principal, Role
from wheelyard.service.builds.wheelhouse_order import package_rows
from wheelyard.service.database.tables import BuildRow, PackageRow, WheelhouseRow


class WheelhouseFilter(BaseModel, frozen=True):
    before: int | None = Field(default=None, ge=1, le=LARGEST_ID, description="The previous page's `next_before`.")
    limit: int = Field(default=50, ge=1, le=200)


def index_root(wheelhouse_id: int) -> str:
    return f"/index/{wheelhouse_channel(wheelhouse_id)}"


def find_wheelhouse(session: Session, who: Principal, wheelhouse_id: int, role: Role = Role.READ) -> WheelhouseRow:
    """A wheelhouse can hold any project's wheels, so a token that is limited to projects may use none."""
    who.require(role, None)
    if (row := session.get(WheelhouseRow, wheelhouse_id) if 0 < wheelhouse_id <= LARGEST_ID else None) is None:
        hint = "It may have been deleted, or removed by retention. The list of wheelhouses shows every id."
        raise NotFoundError("unknown-wheelhouse", f"There is no wheelhouse {wheelhouse_id}.", hint)
    return row


def list_wheelhouses(
    session: Session, who: Principal, wanted: WheelhouseFilter
) -> tuple[list[WheelhouseRow], int | None]:
    """Return a page of wheelhouses, newest first, and the next page's `before`."""
    who.require(Role.READ, None)
    query = select(WheelhouseRow).order_by(col(WheelhouseRow.id).desc()).limit(wanted.limit + 1)
    rows = list(session.exec(query.where(WheelhouseRow.id < wanted.before) if wanted.before else query))
    return rows[: wanted.limit], rows[wanted.limit - 1].id if len(rows) > wanted.limit else None


def describe_wheelhouses(session: Session, rows: Sequence[WheelhouseRow], base_url: str) -> list[Wheelhouse]:
    """For lists: without packages or tasks."""
    running = _running_among(session, [row.planner for row in rows])
    return [Wheelhouse.model_validate(_summary(row, running, base_url)) for row in rows]


def describe_wheelhouse(session: Session, row: WheelhouseRow, base_url: str) -> Wheelhouse:
    packages = package_rows(session, row.id)
    running = _running_among(session, [row.planner, *(each.awaits for each in packages)])
    tasks = select(BuildRow.id).where(BuildRow.wheelhouse == row.id, BuildRow.task == Task.WHEELHOUSE)
    details = {
        "packages": [_describe_package(each, running, base_url + index_root(row.id)) for each in packages],
        "tasks": session.exec(tasks.order_by(col(BuildRow.id))).all(),
    }
    return Wheelhouse.model_validate(_summary(row, running, base_url) | details)


def _running_among(session: Session, builds: Sequence[int | None]) -> set[int]:
    query = select(BuildRow.id, BuildRow.status).where(col(BuildRow.id).in_(set(filter(None, builds))))
    return {build_id for build_id, status in session.exec(query) if status == Status.RUNNING}


def _summary(row: WheelhouseRow, running: Collection[int], base_url: str) -> dict[str, Any]:
    api, index = f"{base_url}/api/v1/wheelhouses/{row.id}", f"{base_url}{index_root(row.id)}/simple/"
    facts = row.model_dump() | ({"status": Status.RUNNING} if row.planner in running else {})
    if Status(row.status).ended:
        facts["report_url"] = f"{api}/report"
    if row.status == Status.SUCCEEDED:
        facts |= {"index_url": index, "archive_url": f"{api}/archive", "pylock_url": f"{api}/pylock.toml"}
        facts["requirements_url"] = f"{api}/requirements.txt"
        facts["install_command"] = shlex.join(["pip", "install", "--index-url", index, "-r", facts["requirements_url"]])
    return facts


def _describe_package(row: PackageRow, running: Collection[int], root: str) -> Package:
    facts: dict[str, Any] = row.facts | ({"state": PackageState.BUILDING} if row.awaits in running else {})
    if row.sha256:
        facts["wheel"] = facts["wheel"] | {"url": root + file_path(row.sha256, facts["wheel"]["filename"])}
    return Package.model_validate(facts)
