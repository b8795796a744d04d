"""Moves a wheelhouse on when one of its builds ends, in the same transaction, so that no crash can strand it.

A wheelhouse is planned, then its packages are built as their build requirements become ready, and then it is planned
again. A plan that leaves nothing to build also tests the set, and ends the wheelhouse.
"""

from collections.abc import Iterable, Sequence
from typing import Any

from sqlmodel import Session, col, func, select

from wheelyard.core.build_order import has_ended, newly_held, startable, tools_of, unsettled
from wheelyard.core.limits import MOST_ROUNDS
from wheelyard.core.records import Status, Task
from wheelyard.core.targets import Target
from wheelyard.core.wheelhouses import PackageState, PlannedPackage
from wheelyard.service.database.tables import (
    WHEELHOUSES,
    BuildRow,
    PackageJobRow,
    PackageRow,
    ProjectRow,
    WheelhouseRow,
    columns_of,
    now,
)

# Planning is short, and would otherwise wait for all the builds of an earlier wheelhouse.
_PLANNING_PRIORITY = 1


def package_rows(session: Session, wheelhouse_id: int) -> list[PackageRow]:
    query = select(PackageRow).where(PackageRow.wheelhouse_id == wheelhouse_id)
    return list(session.exec(query.order_by(col(PackageRow.position))))


def planned(rows: Iterable[PackageRow]) -> list[PlannedPackage]:
    return [PlannedPackage.model_validate(row.facts) for row in rows]


def queue_planning(session: Session, wheelhouse: WheelhouseRow) -> None:
    task = _add_build(session, wheelhouse, Task.WHEELHOUSE, wheelhouse.file, wheelhouse.target)
    task.priority, wheelhouse.planner = _PLANNING_PRIORITY, task.id
    wheelhouse.rounds += 1


def end_wheelhouse(wheelhouse: WheelhouseRow, status: str, error: dict[str, Any] | None) -> None:
    wheelhouse.status, wheelhouse.error, wheelhouse.planner, wheelhouse.finished_at = status, error, None, now()


def advance_wheelhouses(session: Session, ended: BuildRow) -> None:
    if ended.task == Task.PACKAGE:
        _after_building(session, ended)
    elif ended.task == Task.WHEELHOUSE and ended.wheelhouse:
        wheelhouse = session.get_one(WheelhouseRow, ended.wheelhouse)
        if wheelhouse.planner == ended.id:
            _after_planning(session, wheelhouse, ended)


def count_queued_after(session: Session, ended: BuildRow) -> int:
    """Return how many builds the end of this one has queued for wheelhouses."""
    if ended.task not in (Task.WHEELHOUSE, Task.PACKAGE) or ended.finished_at is None:
        return 0
    query = select(func.count()).where(col(BuildRow.task).in_((Task.WHEELHOUSE, Task.PACKAGE)))
    return session.exec(query.where(BuildRow.status == Status.QUEUED, BuildRow.created_at >= ended.finished_at)).one()


def _after_planning(session: Session, wheelhouse: WheelhouseRow, task: BuildRow) -> None:
    wheelhouse.findings = task.findings
    if task.status != Status.SUCCEEDED or has_ended(planned(package_rows(session, wheelhouse.id))):
        end_wheelhouse(wheelhouse, task.status, task.error)
    elif wheelhouse.rounds >= MOST_ROUNDS:
        end_wheelhouse(wheelhouse, Status.FAILED, unsettled().problem.model_dump())
    else:
        wheelhouse.planner, wheelhouse.status = None, Status.RUNNING
        _start_builds(session, wheelhouse)


def _after_building(session: Session, build: BuildRow) -> None:
    job = session.get_one(PackageJobRow, build.id)
    failure = {"state": PackageState.FAILED, "error": build.error, "diagnosis": build.diagnosis}
    job.packages, job.outcome = [], job.outcome if build.status == Status.SUCCEEDED else None
    waiting = session.exec(select(PackageRow).where(PackageRow.awaits == build.id)).all()
    for row in waiting:
        _settle(row, job.outcome or failure)
    for wheelhouse_id in sorted({row.wheelhouse_id for row in waiting}):
        _start_builds(session, session.get_one(WheelhouseRow, wheelhouse_id))


def _settle(row: PackageRow, outcome: dict[str, Any]) -> None:
    row.facts, row.awaits = row.facts | outcome, None
    if "wheel" in outcome:
        row.files = [outcome["wheel"]["sha256"], outcome["lock_sha256"]]


def _start_builds(session: Session, wheelhouse: WheelhouseRow) -> None:
    rows = {row.facts["id"]: row for row in package_rows(session, wheelhouse.id)}
    for held in newly_held(planned(rows.values())):
        rows[held.id].facts = held.model_dump(mode="json")
    # A package that another wheelhouse has just built is ready at once, which can free others.
    while starting := startable(packages := planned(rows.values())):
        for package in starting:
            _start(session, wheelhouse, rows[package.id], package, packages)
    if has_ended(packages):
        queue_planning(session, wheelhouse)


def _start(
    session: Session,
    wheelhouse: WheelhouseRow,
    row: PackageRow,
    package: PlannedPackage,
    plan: Sequence[PlannedPackage],
) -> None:
    query = select(PackageJobRow, BuildRow).join(BuildRow).where(PackageJobRow.job_key == package.job_key)
    job, build = session.exec(query.order_by(col(PackageJobRow.build_id).desc())).first() or (None, None)
    if job and build and build.finished_at and job.outcome and _ended_after_planning(session, wheelhouse, build):
        _settle(row, job.outcome)
        return
    if build is None or build.finished_at or build.cancel_requested:
        target = Target(wheelhouse.python, platform=package.platform)
        build = _add_build(session, wheelhouse, Task.PACKAGE, f"{package.name}=={package.version}", target)
        work = [each.model_dump(mode="json") for each in (package, *tools_of(package, plan))]
        session.add(PackageJobRow(build_id=build.id, job_key=package.job_key or "", packages=work))
    row.facts, row.awaits = row.facts | {"state": PackageState.QUEUED, "build": build.id}, build.id


def _ended_after_planning(session: Session, wheelhouse: WheelhouseRow, build: BuildRow) -> bool:
    """The plan knew of every earlier build, so if it did not use this one, its wheel is gone."""
    query = select(BuildRow.started_at).where(BuildRow.wheelhouse == wheelhouse.id, BuildRow.task == Task.WHEELHOUSE)
    planned_at = session.exec(query.order_by(col(BuildRow.id).desc())).first()
    return bool(planned_at and build.finished_at and build.finished_at > planned_at)


def _add_build(session: Session, wheelhouse: WheelhouseRow, task: Task, subject: str, target: Target) -> BuildRow:
    project = session.exec(select(ProjectRow).where(ProjectRow.name == WHEELHOUSES)).first()
    session.add(project := project or ProjectRow(name=WHEELHOUSES, source="", verify="none"))
    session.flush()
    own: dict[str, Any] = {"wheelhouse": wheelhouse.id, "requested_by": wheelhouse.requested_by}
    session.add(row := BuildRow(project_id=project.id, task=task, ref=subject, **own, **columns_of(target)))
    session.flush()
    return row
