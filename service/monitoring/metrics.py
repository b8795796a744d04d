"""Prometheus metrics. They come from the database, so any API process reports on all workers."""

from collections.abc import Iterator
from contextlib import suppress

from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric, SummaryMetricFamily
from prometheus_client.registry import Collector
from sqlmodel import Session, col, func, select

from wheelyard.core.errors import ServiceError
from wheelyard.core.records import Status, Task
from wheelyard.service.catalogue.total import size_of_wheels
from wheelyard.service.database.tables import BuildRow, ProjectRow, StepRow, now
from wheelyard.service.fleet.heartbeats import describe_workers
from wheelyard.storage.store import ArtifactStore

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
        yield GaugeMetricFamily("wheelyard_wheel_bytes", "The size of the stored wheels", size_of_wheels(self._session))
        logs = self._session.exec(select(func.sum(BuildRow.log_size))).one()
        yield GaugeMetricFamily("wheelyard_log_bytes", "The size of the stored logs", int(logs or 0))

    def _builds(self) -> Iterator[Metric]:
        session = self._session
        builds = GaugeMetricFamily("wheelyard_builds", "Builds, by current status", labels=["project", "status"])
        counting = select(BuildRow.project_id, BuildRow.status, func.count()).where(BuildRow.task == Task.BUILD)
        counts = {
            (project, status): n
            for project, status, n in session.exec(counting.group_by(col(BuildRow.project_id), col(BuildRow.status)))
        }
        for project_id, name in session.exec(select(ProjectRow.id, ProjectRow.name)):
            for status in Status:
                builds.add_metric([name, status], counts.get((project_id, status), 0))
        yield builds

        attempts = session.exec(select(func.sum(BuildRow.attempt))).one()
        yield CounterMetricFamily("wheelyard_attempts", "Build attempts started", int(attempts or 0))
        waiting = (BuildRow.status == Status.QUEUED, BuildRow.task == Task.BUILD)
        oldest = session.exec(select(func.min(BuildRow.created_at)).where(*waiting)).one()
        age = (now() - oldest).total_seconds() if oldest else 0
        yield GaugeMetricFamily("wheelyard_oldest_queued_seconds", "The age of the oldest build in the queue", age)

        steps = SummaryMetricFamily("wheelyard_step_seconds", "The time that steps took", labels=["step"])
        timing = select(StepRow.name, func.count(), func.sum(StepRow.seconds)).where(col(StepRow.seconds).is_not(None))
        for name, count, seconds in session.exec(timing.group_by(col(StepRow.name))):
            steps.add_metric([name], count, seconds or 0)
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


def render_metrics(session: Session, store: ArtifactStore) -> bytes:
    registry = CollectorRegistry()
    registry.register(_FromStore(store))
    registry.register(_FromDatabase(session))
    ProcessCollector(registry=registry)
    return generate_latest(registry)
