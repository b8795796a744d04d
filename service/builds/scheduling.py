"""Decides the order of the queued builds, and which worker can take each."""

from collections import Counter
from collections.abc import Callable, Iterator
from datetime import datetime, timedelta
from functools import cached_property, lru_cache
from itertools import takewhile
from typing import NamedTuple, Self

import sqlalchemy
from pydantic import BaseModel
from sqlmodel import Session, col, select

from wheelyard.core.errors import InputError
from wheelyard.core.records import Status, Task
from wheelyard.core.targets import cuda_of
from wheelyard.recipes.plans import Plan, make_plan
from wheelyard.recipes.reading import parse_recipe
from wheelyard.service.database.summaries import LaneRow
from wheelyard.service.database.tables import BuildRow, ProjectRow, WorkerRow, now
from wheelyard.service.fleet.heartbeats import live_workers

# A GPU build is left to a free GPU worker only if that worker's last heartbeat is this recent.
_RECENT_HEARTBEAT = timedelta(seconds=10)
# How long a verification waits for a busy worker that differs more from the one that built the wheel.
_WAIT_FOR_OTHER_WORKER = timedelta(minutes=10)
_FIRST_BATCH = 16


class Needs(BaseModel, frozen=True):
    """The resources that a build requires of a worker."""

    cores: int = 0
    memory: int = 0
    disk: int = 0
    gpu: bool = False
    docker: bool = False

    @classmethod
    def of(cls, plan: Plan) -> Self:
        stated = plan.needs
        memory = max(stated.memory or 0, plan.memory_per_job or 0)
        return cls(
            cores=stated.cores or 0, memory=memory, disk=stated.disk or 0, gpu=stated.gpu, docker=bool(plan.image)
        )

    def lacking_in(self, worker: WorkerRow) -> list[str]:
        """Return a description of each requirement that the worker does not meet."""
        wants = {
            f"{self.cores} cores": self.cores > worker.slot_cores,
            f"{self.memory / 2**30:.1f} GiB of memory": self.memory > worker.slot_memory,
            f"{self.disk / 2**30:.1f} GiB of free disk": self.disk > worker.disk_free,
            "a GPU": self.gpu and not worker.gpu,
            "Docker": self.docker and worker.sandbox != "docker",
        }
        return [want for want, lacking in wants.items() if lacking]


def estimate_needs(project: ProjectRow, build: BuildRow) -> None:
    """Set the build's needs from the project's stored recipe.

    If the recipe in the source needs more, the worker that finds this out requeues the build.
    """
    try:
        recipe = parse_recipe(project.recipe or "")
        needs = Needs.of(make_plan(recipe, build.target, build.ref))
    except InputError:
        needs = Needs()  # any worker can report the recipe's error
    build.needs = needs.model_dump(exclude_defaults=True)


@lru_cache(maxsize=1024)
def parse_needs(text: str) -> Needs:
    return Needs.model_validate_json(text)


class Lane(NamedTuple):
    """A LaneRow, with what decides about its first build."""

    project_id: int
    precedence: int
    size: int
    needs_json: str
    first_build: int
    task: str
    variant: str
    built_on: dict[str, str] | None

    @property
    def needs(self) -> Needs:
        return parse_needs(self.needs_json)

    @property
    def prefers_gpu(self) -> bool:
        """Whether the build will test a GPU wheel. Only the test uses a GPU."""
        return cuda_of(self.variant) is not None and self.task == Task.BUILD and self.built_on is None


_LANES_IN_TURN = (
    sqlalchemy.select(*map(col, (LaneRow.project_id, LaneRow.precedence, LaneRow.size, LaneRow.needs)))
    .add_columns(*map(col, (BuildRow.id, BuildRow.task, BuildRow.variant, BuildRow.built_on)))
    .outerjoin(BuildRow, col(BuildRow.id) == LaneRow.first_build)  # outer, so that lanes drive the query
    .order_by(col(LaneRow.precedence), col(LaneRow.last_turn_at), col(LaneRow.first_build))
)


def _distance(built_on: dict[str, str], worker: WorkerRow) -> tuple[bool, bool]:
    """Rank a worker for verification: another machine is best, then another worker on the same machine."""
    return worker.machine != built_on["machine"], worker.name != built_on["worker"]


class Queue:
    """Builds start by priority. Within one, projects take turns, so that a large matrix blocks nobody.

    The turn goes to the project with the fewest running builds, then to the one whose last turn is longest ago.
    """

    def __init__(self, session: Session) -> None:
        self._session = session

    @cached_property
    def workers(self) -> list[WorkerRow]:
        return live_workers(self._session)

    @cached_property
    def shares(self) -> Counter[int]:
        """The number of running builds of each project."""
        return Counter(project for project, _ in self._running.values())

    def lanes(self, can_meet: Callable[[Needs], bool], batch: int = _FIRST_BATCH) -> Iterator[Lane]:
        """Yield the lanes whose needs can be met and that wait for no build, by priority and then by last turn."""
        ready = _LANES_IN_TURN.where(col(LaneRow.waits_for).not_in(self._running))
        met: dict[str, bool] = {}
        given = 0
        while True:
            # The database skips the needs that have proved too high, however many lanes have them.
            query = ready.where(col(LaneRow.needs).not_in([needs for needs, is_met in met.items() if not is_met]))
            rows = self._session.connection().execute(query.offset(given).limit(batch)).all()
            for lane in map(Lane._make, rows):
                if lane.needs_json not in met:
                    met[lane.needs_json] = can_meet(lane.needs)
                if met[lane.needs_json]:
                    given += 1
                    yield lane
            if len(rows) < batch:
                return
            batch = max(batch, given)

    def is_running(self, build_id: int | None) -> bool:
        return build_id in self._running

    def project_of(self, running: int) -> int:
        return self._running[running][0]

    def free_slots(self, worker: WorkerRow) -> int:
        busy = sum(name == worker.name for _, name in self._running.values())
        return max(worker.slots - busy, 0) if worker.takes_builds else 0

    def next_for(self, name: str) -> int | None:
        """Return the id of the build that this worker should take next, or None."""
        worker = self._session.get(WorkerRow, name)
        if worker is None or not worker.takes_builds:
            return None
        free_gpu_workers = [
            other
            for other in self.workers
            if other.gpu and self.free_slots(other) and now() - other.seen_at < _RECENT_HEARTBEAT
        ]
        candidates: list[Lane] = []
        for lane in self.lanes(lambda needs: not needs.lacking_in(worker)):
            if candidates and lane.precedence != candidates[0].precedence:
                break
            # A GPU build is left to a free worker that can run its test on a GPU.
            leave = (
                lane.prefers_gpu
                and not worker.gpu
                and any(not lane.needs.lacking_in(other) for other in free_gpu_workers)
            )
            if not leave and self.suits(lane.needs, lane.built_on, worker):
                candidates.append(lane)
                if not self.shares[lane.project_id]:
                    break
        return min(candidates, key=lambda lane: self.shares[lane.project_id]).first_build if candidates else None

    def suits(self, needs: Needs, built_on: dict[str, str] | None, worker: WorkerRow) -> bool:
        """Return whether the worker meets a build's needs and, for a verification, no better one is available."""
        may_wait = built_on and now() - datetime.fromisoformat(built_on["since"]) < _WAIT_FOR_OTHER_WORKER
        available = (other for other in self.workers if (other.takes_builds and may_wait) or self.free_slots(other))
        able = (other for other in available if not needs.lacking_in(other))
        farther = built_on and any(_distance(built_on, other) > _distance(built_on, worker) for other in able)
        return not farther and not needs.lacking_in(worker)

    def is_blocked_by(self, running: BuildRow, worker: WorkerRow) -> bool:
        """Return whether a queued build of higher priority suits this worker, and no worker with a free slot."""
        free = [other for other in self.workers if self.free_slots(other)]
        lanes = self.lanes(lambda needs: not needs.lacking_in(worker))
        return any(other.name == worker.name and other.takes_builds for other in self.workers) and any(
            self.suits(lane.needs, lane.built_on, worker)
            and not any(self.suits(lane.needs, lane.built_on, other) for other in free)
            for lane in takewhile(lambda lane: -lane.precedence > running.priority, lanes)
        )

    @cached_property
    def _running(self) -> dict[int, tuple[int, str | None]]:
        """The project and the worker of each running build."""
        query = select(BuildRow.id, BuildRow.project_id, BuildRow.worker).where(BuildRow.status == Status.RUNNING)
        return {build_id: (project, worker) for build_id, project, worker in self._session.exec(query)}


def count_waiting_for(session: Session, build_id: int) -> int:
    """Return how many queued builds wait for this one, or follow it up."""
    waiting = session.exec(select(LaneRow.size).where(LaneRow.waits_for == build_id))
    follow_ups = session.exec(select(BuildRow.status).where(BuildRow.of_build == build_id)).all()
    return sum(waiting) + follow_ups.count(Status.QUEUED)
