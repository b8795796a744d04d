"""Why a build waits, and how long it will probably take."""

from bisect import bisect_left
from functools import cached_property
from statistics import median

from sqlmodel import Session, col, func, select

from wheelyard.core.records import Status
from wheelyard.service.database.tables import BuildRow
from wheelyard.service.fleet import live_workers

_EARLIER_BUILDS = 5


class Outlook:
    """Answers for many builds with few queries."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._estimates: dict[tuple[int, str, str], float | None] = {}

    def waiting_reason(self, build: BuildRow) -> str | None:
        if build.status != Status.QUEUED:
            return None
        if self._slots == 0:
            return "No worker is running. Start one with `wheelyard worker`, or use `wheelyard up`."
        ahead = bisect_left(self._queue, build.id)
        if ahead < self._slots - self._running:
            return "A worker is about to take it."
        if ahead == 0:
            return "Every worker is busy; this build is next."
        return f"{ahead} {'build is' if ahead == 1 else 'builds are'} ahead of it in the queue."

    def estimated_seconds(self, build: BuildRow) -> float | None:
        """The median of the last few builds of its kind that really compiled."""
        if Status(build.status).ended:
            return None
        kind = (build.project_id, build.variant, build.platform)
        if kind not in self._estimates:
            times = self._session.exec(
                select(BuildRow.started_at, BuildRow.finished_at)
                .where(BuildRow.project_id == build.project_id, BuildRow.status == Status.SUCCEEDED)
                .where(BuildRow.variant == build.variant, BuildRow.platform == build.platform, ~col(BuildRow.reused))
                .order_by(col(BuildRow.id).desc())
                .limit(_EARLIER_BUILDS)
            )
            seconds = [(finished - started).total_seconds() for started, finished in times if started and finished]
            self._estimates[kind] = round(median(seconds), 1) if seconds else None
        return self._estimates[kind]

    @cached_property
    def _slots(self) -> int:
        return sum(worker.slots for worker in live_workers(self._session))

    @cached_property
    def _running(self) -> int:
        return self._session.exec(select(func.count()).where(BuildRow.status == Status.RUNNING)).one()

    @cached_property
    def _queue(self) -> list[int]:
        return list(
            self._session.exec(select(BuildRow.id).where(BuildRow.status == Status.QUEUED).order_by(col(BuildRow.id)))
        )
