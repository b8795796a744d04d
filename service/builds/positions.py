"""Counts the builds that are ahead of a queued one. Counting stops early in a long queue, and gives a lower bound."""

from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from itertools import islice

from sqlalchemy import bindparam
from sqlmodel import Session, col, func, select

from wheelyard.service.builds.scheduling import Lane, Needs, Queue, parse_needs
from wheelyard.service.database.summaries import LanePlaceRow, LaneRow
from wheelyard.service.database.tables import BuildRow

MOST_LANES = 100
MOST_IN_LANE = 500

_EARLIER_PLACES = (
    select(LanePlaceRow.build_id)
    .where(LanePlaceRow.lane_id == LaneRow.id, LanePlaceRow.build_id < BuildRow.id)
    .order_by(col(LanePlaceRow.build_id))
    .limit(bindparam("most"))
    .correlate(LaneRow, BuildRow)
    .subquery()
)
_EARLIER_IN_OWN_LANES = (
    select(BuildRow.id, LaneRow.needs, LaneRow.waits_for, select(func.count()).select_from(_EARLIER_PLACES).label("n"))
    .join(LaneRow, (col(LaneRow.project_id) == BuildRow.project_id) & (LaneRow.precedence == -BuildRow.priority))
    .where(col(BuildRow.id).in_(bindparam("ids")))
)


class Positions:
    def __init__(self, session: Session, queue: Queue, build_ids: Sequence[int]) -> None:
        self._session = session
        self._queue = queue
        self._build_ids = build_ids

    def ahead_of(self, build: BuildRow) -> tuple[int, bool]:
        """Return how many builds that some worker can run will start first, and whether that is all of them."""
        shares, own = self._queue.shares, (-build.priority, build.project_id)
        ahead = sum(self._earlier[build.id])
        # Each turn raises a project's share by one, so another project gets turns until its share reaches this one.
        share, is_before = shares[build.project_id] + ahead, True
        for (precedence, project), size in self._sizes.items():
            if precedence < -build.priority:
                ahead += size
            elif (precedence, project) == own:
                is_before = False
            elif precedence == -build.priority:
                ahead += max(min(share - shares[project] + is_before, size), 0)
        saw_all = len(self._lanes) <= MOST_LANES or self._lanes[-1].precedence > -build.priority
        return ahead, MOST_IN_LANE not in self._earlier[build.id] and (saw_all or not (share or is_before))

    @cached_property
    def _lanes(self) -> list[Lane]:
        return list(islice(self._queue.lanes(self._can_meet, MOST_LANES + 1), MOST_LANES + 1))

    @cached_property
    def _sizes(self) -> Counter[tuple[int, int]]:
        """The number of builds of each priority and project, in the order of their turns."""
        sizes = Counter[tuple[int, int]]()
        for lane in self._lanes:
            sizes[lane.precedence, lane.project_id] += lane.size
        return sizes

    @cached_property
    def _earlier(self) -> dict[int, list[int]]:
        """For each build, the number of earlier builds in each lane of its project and priority."""
        counts: dict[int, list[int]] = {build_id: [] for build_id in self._build_ids}
        found = self._session.exec(_EARLIER_IN_OWN_LANES, params={"ids": self._build_ids, "most": MOST_IN_LANE})
        for build_id, needs, waits_for, count in found:
            if self._can_meet(parse_needs(needs)) and not self._queue.is_running(waits_for):
                counts[build_id].append(count)
        return counts

    def _can_meet(self, needs: Needs) -> bool:
        return any(not needs.lacking_in(worker) for worker in self._queue.workers)
