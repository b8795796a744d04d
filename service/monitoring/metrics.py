"""Prometheus metrics. They come from the database, so any API process reports on all workers."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial

from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric, SummaryMetricFamily
from prometheus_client.registry import Collector
from sqlmodel import Session, col, select

from wheelyard.core.errors import ServiceError
from wheelyard.core.records import Status, Task
from wheelyard.service.database.summaries import STEP_PREFIX, TotalRow
from wheelyard.service.database.tables import BuildRow, now
from wheelyard.service.fleet.heartbeats import describe_workers
from wheelyard.service.monitoring.build_counts import BuildCounts
from wheelyard.storage.store import ArtifactStore

_TOTALS: dict[str, Callable[[int], Metric]] = {
    "attempts": partial(CounterMetricFamily, "wheelyard_attempts", "Build attempts started"),
    "wheel bytes": partial(GaugeMetricFamily, "wheelyard_wheel_bytes", "The size of the stored wheels"),
    "log bytes": partial(GaugeMetricFamily, "wheelyard_log_bytes", "The size of the stored logs"),
}
_OF_EACH_WORKER = {
    "slots": ("slots", "Builds that the worker can run at once"),
    "running": ("running_builds", "Builds that the worker is running"),
    "disk_free": ("disk_free_bytes", "Free disk space for the worker's builds"),
    "draining": ("draining", "1 if the worker is draining"),
}


class _FromDatabase(Collector):
    def __init__(self, session: Session) -> None:
        self._session = session

    def collect(self) -> Iterator[Metric]:
        yield from self._builds()
        yield from self._workers()

    def _builds(self) -> Iterator[Metric]:
        session = self._session
        totals = {row.name: row for row in session.exec(select(TotalRow).where(TotalRow.amount != 0))}
        for name, family in _TOTALS.items():
            yield family(totals[name].amount if name in totals else 0)

        waiting = select(BuildRow.created_at).where(BuildRow.task == Task.BUILD, BuildRow.status == Status.QUEUED)
        oldest = session.exec(waiting.order_by(col(BuildRow.id)).limit(1)).first()
        age = (now() - oldest).total_seconds() if oldest else 0
        yield GaugeMetricFamily("wheelyard_oldest_queued_seconds", "The age of the oldest build in the queue", age)

        steps = SummaryMetricFamily("wheelyard_step_seconds", "The time that steps took", labels=["step"])
        for name, total in totals.items():
            if name.startswith(STEP_PREFIX):
                steps.add_metric([name.removeprefix(STEP_PREFIX)], total.amount, total.seconds)
        yield steps

    def _workers(self) -> Iterator[Metric]:
        workers = describe_workers(self._session)
        yield GaugeMetricFamily("wheelyard_workers", "Workers with a recent heartbeat", len(workers))
        troubled = sum(worker.trouble is not None for worker in workers)
        yield GaugeMetricFamily(
            "wheelyard_workers_in_trouble", "Workers with a full disk or an unresponsive Docker engine", troubled
        )
        for field, (name, meaning) in _OF_EACH_WORKER.items():
            gauge = GaugeMetricFamily(f"wheelyard_worker_{name}", meaning, labels=["worker"])
            for worker in workers:
                gauge.add_metric([worker.name], getattr(worker, field))
            yield gauge


class _FromStore(Collector):
    def __init__(self, store: ArtifactStore) -> None:
        self._store = store

    def collect(self) -> Iterator[Metric]:
        with suppress(ServiceError):  # the workers report a bucket that does not answer
            count = sum(1 for _ in self._store.set_aside())
            yield GaugeMetricFamily("wheelyard_damaged_files", "Stored files lately found damaged or missing", count)


def render_metrics(session: Session, store: ArtifactStore, build_counts: BuildCounts) -> bytes:
    registry = CollectorRegistry()
    registry.register(_FromStore(store))
    registry.register(_FromDatabase(session))
    ProcessCollector(registry=registry)
    return b"".join([*build_counts.text(session), generate_latest(registry)])
