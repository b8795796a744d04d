"""Explains why a build is waiting, and estimates how long it will take."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from statistics import median

from sqlalchemy import bindparam, false
from sqlalchemy.orm import aliased
from sqlmodel import Session, col, select

from wheelyard.core.records import Status, Task
from wheelyard.service.builds.positions import Positions
from wheelyard.service.builds.scheduling import Needs, Queue
from wheelyard.service.database.queries import IsAmong
from wheelyard.service.database.tables import BuildRow

_EARLIER_BUILDS = 5

_alike, _earlier = aliased(BuildRow), aliased(BuildRow)
_LAST_ALIKE = (
    select(_alike.id)
    .where(_alike.task == Task.BUILD, _alike.project_id == BuildRow.project_id, _alike.status == Status.SUCCEEDED)
    .where(_alike.variant == BuildRow.variant, _alike.platform == BuildRow.platform, col(_alike.reused) == false())
    .order_by(col(_alike.id).desc())
    .limit(_EARLIER_BUILDS)
    .correlate(BuildRow)
)
_EARLIER = (
    select(BuildRow.id, _earlier.started_at, _earlier.finished_at)
    .join(_earlier, IsAmong(_earlier.id, _LAST_ALIKE))
    .where(col(BuildRow.id).in_(bindparam("ids")))
)


class Outlook:
    """Serves a list of builds with a fixed number of queries."""

    def __init__(self, session: Session, builds: Sequence[BuildRow]) -> None:
        self._session = session
        self._builds = builds
        self._queue = Queue(session)
        self._positions = Positions(session, self._queue, [each.id for each in builds if each.status == Status.QUEUED])

    def waiting_reason(self, build: BuildRow) -> str | None:
        if build.status != Status.QUEUED:
            return None
        if build.waits_for and self._queue.is_running(build.waits_for):
            is_own = self._queue.project_of(build.waits_for) == build.project_id
            return f"Build {build.waits_for} is building {'the same wheel' if is_own else 'a wheel that it needs'}."
        workers, needs = self._queue.workers, Needs(**build.needs)
        if not workers:
            return "No worker is running. Start one with `wheelyard worker`, or use `wheelyard up`."
        if not (fitting := [worker for worker in workers if not needs.lacking_in(worker)]):
            lacking = min((needs.lacking_in(worker) for worker in workers), key=len)
            return f"It needs {' and '.join(lacking)}, which no running worker has."
        if not any(worker.takes_builds for worker in fitting):
            trouble = next((worker.trouble for worker in fitting if worker.trouble), None)
            return (
                f"No worker can take it for now. {trouble}"
                if trouble
                else "Every worker that could run it is draining."
            )
        fitting = [worker for worker in fitting if self._queue.suits(needs, build.built_on, worker)]
        ahead, exact = self._positions.ahead_of(build)
        if not exact:
            return f"At least {ahead:,} builds are ahead of it in the queue."
        if ahead < sum(map(self._queue.free_slots, fitting)):
            return "A worker is about to take it."
        if ahead == 0:
            return "Every worker is busy; this build is next."
        return f"{ahead:,} {'build is' if ahead == 1 else 'builds are'} ahead of it in the queue."

    def estimated_seconds(self, build: BuildRow) -> float | None:
        """Return the median time of the last few builds of this project, variant and platform that reused no wheel."""
        seconds = self._earlier_seconds.get(_kind_of(build)) if _has_estimate(build) else None
        return round(median(seconds), 1) if seconds else None

    @cached_property
    def _earlier_seconds(self) -> dict[tuple[int, str, str], list[float]]:
        kinds = {build.id: _kind_of(build) for build in self._builds if _has_estimate(build)}
        samples = {kind: build_id for build_id, kind in kinds.items()}
        seconds = defaultdict(list)
        for build_id, started, finished in self._session.exec(_EARLIER, params={"ids": list(samples.values())}):
            if started and finished:
                seconds[kinds[build_id]].append((finished - started).total_seconds())
        return seconds


def _has_estimate(build: BuildRow) -> bool:
    return not Status(build.status).ended and build.task not in (Task.BUNDLE, Task.PREFLIGHT)


def _kind_of(build: BuildRow) -> tuple[int, str, str]:
    return build.project_id, build.variant, build.platform
