"""Retries the scheduled builds that an outage ended. Nobody is watching them, as a person watches their own."""

from sqlmodel import Session, col, or_, select

from wheelyard.core.records import Status
from wheelyard.service.builds.requests import retry_build
from wheelyard.service.context import Service
from wheelyard.service.database.tables import BuildRow, ProjectRow, ScheduledRequestRow, now
from wheelyard.service.triggers.schedules import SCHEDULER, audit, builds_of, time_to_retry

# git cannot tell a forge that is down from a wrong address, so this one is not counted as the service's fault.
_UNREACHABLE = "unreachable-repository"


def retry_after_outages(service: Service) -> None:
    first, retry_at = col(ScheduledRequestRow.first_build), col(ScheduledRequestRow.retry_at)
    unended = select(BuildRow.id).where(col(BuildRow.status).in_((Status.QUEUED, Status.RUNNING)))
    ready = select(ScheduledRequestRow).where(
        or_(retry_at.is_(None), retry_at <= now()),
        ~unended.where(BuildRow.id == first).exists(),
        ~unended.where(BuildRow.matrix == first).exists(),
    )
    with service.db.reading() as session:
        ids = [row.first_build for row in session.exec(ready)]
    for each in ids:
        with service.db.writing() as session:
            queued = _settle(session, row) if (row := session.exec(ready.where(first == each)).first()) else 0
        if queued:
            service.broker.wake(queued)


def _settle(session: Session, request: ScheduledRequestRow) -> int:
    """Forget the request, plan its retry, or retry it. Return how many builds are queued again."""
    if not (lost := list(filter(_met_an_outage, builds_of(session, [request.first_build])))):
        session.delete(request)
        return 0
    if request.retry_at is None:
        request.retry_at, request.failures = time_to_retry(request.failures), request.failures + 1
        return 0
    request.retry_at = None
    for build in lost:
        retry_build(session, SCHEDULER, build.id)
        audit(session, "retry-build", session.get_one(ProjectRow, request.project_id), f"build {build.id}")
    return len(lost)


def _met_an_outage(build: BuildRow) -> bool:
    return build.status == Status.ERRORED or (build.error or {}).get("code") == _UNREACHABLE
