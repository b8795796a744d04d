"""Queues the builds of a schedule that is due.

One transaction queues a run's builds and moves `due_at` to the first time in the future. So one process gets each run,
and any number of missed times make one run.
"""

from collections.abc import Sequence
from datetime import datetime, timedelta

from sqlalchemy import ColumnElement
from sqlmodel import Session, col, delete, or_, select

from wheelyard.core.cron import Cron
from wheelyard.core.errors import WheelyardError
from wheelyard.core.grids import Axes
from wheelyard.core.records import Status
from wheelyard.core.settings import Settings
from wheelyard.service.access.principals import Principal, Role
from wheelyard.service.audit import entries
from wheelyard.service.audit.entries import Actor, ActorKind, Entry
from wheelyard.service.builds.requests import BuildRequest, cancel_build, queue_builds
from wheelyard.service.builds.scheduling import Needs
from wheelyard.service.builds.unchanged import SCHEDULE
from wheelyard.service.context import Service
from wheelyard.service.database.tables import BuildRow, ProjectRow, ScheduledRequestRow, ScheduleRow, now
from wheelyard.service.fleet.heartbeats import live_workers

SCHEDULER = Principal(SCHEDULE, Role.BUILD)

_PAUSES = [timedelta(minutes=minutes) for minutes in (1, 5, 15, 60, 360)]


def queue_due_builds(service: Service) -> None:
    """Run the schedules that are due, except those that must first ask an index."""
    own = col(ScheduleRow.follows).is_(None)
    while is_any_due(service, own):
        with service.db.writing() as session:
            queued = _run(session, service.settings, row) if (row := first_due(session, own)) else 0
        service.broker.wake(queued)


def is_any_due(service: Service, kind: ColumnElement[bool]) -> bool:
    with service.db.reading() as session:
        return first_due(session, kind) is not None


def first_due(session: Session, kind: ColumnElement[bool]) -> ScheduleRow | None:
    query = select(ScheduleRow).where(ScheduleRow.due_at <= now(), kind)
    return session.exec(query.order_by(col(ScheduleRow.due_at)).limit(1)).first()


def _run(session: Session, settings: Settings, row: ScheduleRow) -> int:
    earlier = builds_of(session, row.last_requests)
    waiting = [build for build in earlier if build.status == Status.QUEUED]
    if waiting and (len(waiting) == len(earlier) or _could_any_start(session, waiting)):
        record_run(session, row, row.last_requests, "Nothing was queued: the run before it still waits for a worker.")
        return 0
    # This run takes the place of any build that no worker can take, or that waits to be tried again.
    for build in waiting:
        cancel_build(session, settings, SCHEDULER, build.id)
    session.exec(delete(ScheduledRequestRow).where(col(ScheduledRequestRow.project_id) == row.project_id))
    return queue_run(session, row, [None], None)


def _could_any_start(session: Session, builds: Sequence[BuildRow]) -> bool:
    """With every worker down, nothing is known against them."""
    workers = live_workers(session)
    return not workers or any(not Needs(**build.needs).lacking_in(worker) for build in builds for worker in workers)


def queue_run(session: Session, row: ScheduleRow, refs: Sequence[str | None], note: str | None) -> int:
    """Queue the project's usual builds of each ref, all or none, and return how many there are."""
    project = session.get_one(ProjectRow, row.project_id)
    try:
        with session.begin_nested():
            defaults = Axes.parse(gpu=project.gpu, platform=project.platforms)
            wanted = (BuildRequest(project=project.name, ref=ref) for ref in refs)
            requests = [queue_builds(session, SCHEDULER, each, defaults) for each in wanted]
    except WheelyardError as error:
        record_failure(session, row, error)
        return 0
    session.add_all(ScheduledRequestRow(first_build=builds[0].id, project_id=project.id) for builds in requests)
    for first, *_ in requests:
        audit(session, "queue-builds", project, f"{'matrix' if first.matrix else 'build'} {first.id}")
    record_run(session, row, [builds[0].id for builds in requests], note)
    return sum(map(len, requests))


def audit(session: Session, action: str, project: ProjectRow, subject: str) -> None:
    entries.record(session, Entry(Actor(ActorKind.SCHEDULE, SCHEDULE), action, project.name, subject))


def record_run(session: Session, row: ScheduleRow, requests: list[int], note: str | None) -> None:
    row.last_run_at, row.last_requests, row.last_note, row.last_error = now(), requests, note, None
    row.due_at, row.failures = _next_time(session, row), 0


def record_failure(session: Session, row: ScheduleRow, error: WheelyardError) -> None:
    row.last_run_at, row.last_requests, row.last_note, row.last_error = now(), [], None, error.problem.model_dump()
    row.due_at = min(time_to_retry(row.failures), _next_time(session, row))
    row.failures += 1


def time_to_retry(earlier_failures: int) -> datetime:
    return now() + _PAUSES[min(earlier_failures, len(_PAUSES) - 1)]


def builds_of(session: Session, requests: Sequence[int]) -> Sequence[BuildRow]:
    own = or_(col(BuildRow.id).in_(requests), col(BuildRow.matrix).in_(requests))
    return sorted(session.exec(select(BuildRow).where(own)), key=lambda build: build.id)


def _next_time(session: Session, row: ScheduleRow) -> datetime:
    return Cron.parse(session.get_one(ProjectRow, row.project_id).schedule or "").next_after(now())
