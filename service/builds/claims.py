"""Claims and leases: how a worker takes a build, renews its lease, and finishes or loses the build."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import timedelta

from sqlalchemy import ColumnElement
from sqlmodel import Session, col, delete, select, update

from wheelyard.core.errors import CancelledError, ServiceError, WheelyardError
from wheelyard.core.records import Status, StepStatus, Task, Verdict
from wheelyard.core.settings import Settings
from wheelyard.core.tags import is_for_several_pythons, is_sdist
from wheelyard.core.targets import CPU
from wheelyard.service.builds import follow_ups
from wheelyard.service.builds.downloads import forget_downloads
from wheelyard.service.builds.ending import end_build
from wheelyard.service.builds.logs import append_lines, read_lines
from wheelyard.service.builds.scheduling import Needs, Queue, count_waiting_for
from wheelyard.service.builds.wheelhouse_order import count_queued_after
from wheelyard.service.context import Service
from wheelyard.service.database.tables import BuildRow, KeptFileRow, ProjectRow, StepRow, WheelRow, WorkerRow, now
from wheelyard.service.fleet.heartbeats import sign_off


class LeaseLostError(ServiceError):
    def __init__(self) -> None:
        super().__init__("lease-lost", "This attempt has lost its lease.", "Another attempt has taken over.")


class Claim:
    """One worker's attempt at a build. Every write goes through `writing`, which fails once the lease is lost."""

    def __init__(self, service: Service, build: BuildRow, project: ProjectRow, worker: WorkerRow) -> None:
        self.worker = worker
        self.build = build
        self.project = project
        self.service = service

    @property
    def owner(self) -> str:
        return owner_name(self.build)

    @property
    def labels(self) -> dict[str, object]:
        """The fields that identify this attempt in structured logs."""
        return {
            "build": self.build.id,
            "attempt": self.build.attempt,
            "project": self.project.name,
            "worker": self.worker.name,
        }

    @contextmanager
    def writing(self) -> Iterator[tuple[Session, BuildRow]]:
        """Open a transaction that renews the lease. Raise LeaseLostError if this attempt is no longer running."""
        with self.service.db.writing() as session:
            renewed = session.exec(
                update(BuildRow)
                .where(col(BuildRow.id) == self.build.id, col(BuildRow.attempt) == self.build.attempt)
                .where(col(BuildRow.status) == Status.RUNNING)
                .values(lease_expires_at=now() + timedelta(seconds=self.service.settings.lease_seconds))
            )
            if renewed.rowcount != 1:
                raise LeaseLostError
            yield session, session.get_one(BuildRow, self.build.id)

    def cancel_requested(self) -> bool:
        with self.service.db.reading() as session:
            requested = session.exec(select(BuildRow.cancel_requested).where(BuildRow.id == self.build.id)).first()
            return requested is not False  # the row of a removed project's build may be gone

    def lines_after(self, line: int) -> list[str]:
        with self.service.db.reading() as session:
            return read_lines(session, self.build.id, line)

    def keep_files(self, files: Mapping[str, str]) -> None:
        """Store files, by name, that help to debug a failed build."""
        with self.writing() as (session, build):
            build.files = list(files)
            build.log_size += sum(map(len, files.values()))
            for name, text in files.items():
                session.merge(KeptFileRow(build_id=build.id, name=name, text=text))

    @property
    def learned_memory(self) -> int:
        """The bytes per job that the project needed after an earlier build ran out of memory, or 0."""
        return (self.project.learned_memory or {}).get(self._memory_key, 0)

    def remember_memory(self, size: int) -> None:
        with self.writing() as (session, build):
            project = session.get_one(ProjectRow, build.project_id)
            project.learned_memory = {**(project.learned_memory or {}), self._memory_key: size}

    @property
    def _memory_key(self) -> str:
        return "gpu" if self.build.target.gpu else CPU

    def start_building(self, family: str, digest: str) -> int | None:
        """Record that this build compiles its lock, and return None.

        If another running build will produce the same wheel, return that build's id instead, to wait for it.
        """
        with self.writing() as (session, build):
            query = select(BuildRow).where(BuildRow.status == Status.RUNNING, BuildRow.id != build.id)
            related = session.exec(query.where(col(BuildRow.building).startswith(family))).all()
            if related and not _builds_one_wheel_for_all(session, build):
                related = [other for other in related if other.building == f"{family} {digest}"]
            build.waits_for = related[0].id if related else None
            build.building = None if related else f"{family} {digest}"
            return build.waits_for

    def holds_up_a_build(self) -> bool:
        """Return whether a queued build of higher priority is waiting for this build's slot."""
        with self.service.db.reading() as session:
            return Queue(session).is_blocked_by(self.build, self.worker)

    def other_machines(self) -> set[str]:
        with self.service.db.reading() as session:
            return {worker.machine for worker in Queue(session).workers} - {self.worker.machine}

    def leave_verifying_to_another(self) -> bool:
        """Return whether to hand verification to another worker, and record where the wheel was built if so.

        This happens at most once, so that a build cannot pass between workers forever.
        """
        with self.writing() as (session, build):
            others = (worker for worker in Queue(session).workers if worker.name != self.worker.name)
            fitting = any(worker.takes_builds and not Needs(**build.needs).lacking_in(worker) for worker in others)
            if leave := fitting and self.build.built_on is None:
                build.built_on = follow_ups.build_location(session, build)
            return leave

    def is_known_to_differ(self, hashes: set[str]) -> bool:
        """Return whether an earlier verification found that one of these wheels is not reproducible from this lock."""
        with self.service.db.reading() as session:
            return bool(follow_ups.earlier_difference(session, session.get_one(BuildRow, self.build.id), hashes))

    def wheels_to_follow_up(self) -> list[WheelRow]:
        """Return the wheels of the build that this task verifies or bundles."""
        with self.service.db.reading() as session:
            return follow_ups.stored_wheels_of(session, session.get_one(BuildRow, self.build.of_build))

    def finish(self, error: WheelyardError | None) -> None:
        with self.writing() as (session, build):
            end_build(session, self.service.settings, build, error)
            freed = count_waiting_for(session, build.id) + count_queued_after(session, build)
        self.service.broker.announce(self.build.id)
        if freed:
            self.service.broker.wake(freed)

    def hand_back(self, reason: str, *, needs: Needs | None = None, lost: WheelyardError | None = None) -> None:
        """Queue the build for another attempt. Only an attempt `lost` to an error counts towards the attempt limit."""
        with self.writing() as (session, build):
            build.lost_attempts += lost is not None
            build.needs = needs.model_dump(exclude_defaults=True) if needs else build.needs
            _requeue(session, self.service.settings, build, reason, lost)
        self.service.broker.wake()


def _builds_one_wheel_for_all(session: Session, build: BuildRow) -> bool:
    """Return whether every wheel of the project's last successful build serves several Python versions."""
    earlier = select(BuildRow.id).where(BuildRow.project_id == build.project_id, BuildRow.status == Status.SUCCEEDED)
    last = earlier.where(BuildRow.task == Task.BUILD).order_by(col(BuildRow.id).desc()).limit(1).scalar_subquery()
    names = session.exec(select(WheelRow.filename).where(WheelRow.build_id == last)).all()
    return bool(names) and all(is_sdist(name) or is_for_several_pythons(name) for name in names)


def owner_name(build: BuildRow) -> str:
    return f"build-{build.id}-{build.attempt}"


def claim_next(service: Service, worker: str) -> Claim | None:
    """Start an attempt at the next build that this worker can run, or return None."""
    if not has_work_for(service, worker):
        return None
    with service.db.writing() as session:
        chosen = Queue(session).next_for(worker)
        claimed = session.exec(
            update(BuildRow)
            .where(col(BuildRow.id) == chosen, col(BuildRow.status) == Status.QUEUED)
            .values(
                status=Status.RUNNING,
                attempt=BuildRow.attempt + 1,
                worker=worker,
                started_at=now(),
                lease_expires_at=now() + timedelta(seconds=service.settings.lease_seconds),
                commit=BuildRow.wanted_commit,
                commit_subject=None,
                image=None,
                lock_digest=None,
                reused=False,
                hermetic=True,
                added=[],
                findings=[],
                diagnosis=None,
                building=None,
                waits_for=None,
                compiler_cache=None,
                timings=None,
                files=[],
                verdict=Verdict.UNVERIFIED,
                differences=[],
                varied=[],
                not_varied=[],
            )
            .returning(col(BuildRow.id))
        ).scalar()
        if claimed is None:
            return None
        session.exec(delete(KeptFileRow).where(col(KeptFileRow.build_id) == claimed))
        build = session.get_one(BuildRow, claimed)
        project = session.get_one(ProjectRow, build.project_id)
        project.last_turn_at = now()
        claim = Claim(service, build, project, session.get_one(WorkerRow, worker))
    service.broker.announce(build.id)
    return claim


def has_work_for(service: Service, worker: str) -> bool:
    with service.db.reading() as session:
        return Queue(session).next_for(worker) is not None


def running_owners(service: Service) -> set[str]:
    with service.db.reading() as session:
        return {owner_name(build) for build in session.exec(select(BuildRow).where(BuildRow.status == Status.RUNNING))}


def expire_leases(service: Service) -> int:
    """Requeue the builds whose lease has expired, and return how many there were."""
    return _requeue_lost_builds(service, col(BuildRow.lease_expires_at) < now())


def release_builds_of(service: Service, worker: str) -> int:
    """Requeue a dead worker's builds without waiting for their leases to expire, and return how many there were."""
    with service.db.writing() as session:
        sign_off(session, worker)
    return _requeue_lost_builds(service, col(BuildRow.worker) == worker)


def _requeue_lost_builds(service: Service, lost: ColumnElement[bool]) -> int:
    with service.db.writing() as session:
        builds = session.exec(select(BuildRow).where(BuildRow.status == Status.RUNNING, lost)).all()
        for build in builds:
            build.lost_attempts += 1
            _requeue(session, service.settings, build, f"The worker {build.worker} stopped responding")
        return len(builds)


def _requeue(
    session: Session, settings: Settings, build: BuildRow, reason: str, fault: WheelyardError | None = None
) -> None:
    """Queue the build again, or end it if it has published, was cancelled, or has lost too many attempts."""
    # If this attempt has published its wheels, another attempt would publish them twice.
    published = select(WheelRow.id).where(WheelRow.build_id == build.id, WheelRow.attempt == build.attempt)
    done = session.exec(published.where(~col(WheelRow.rejected))).first() is not None
    session.exec(
        update(StepRow)
        .where(col(StepRow.build_id) == build.id, col(StepRow.status) == StepStatus.RUNNING)
        .values(status=StepStatus.SUCCEEDED if done else StepStatus.ERRORED, last_line=build.log_lines)
    )
    if done:
        end_build(session, settings, build, None)
    elif build.cancel_requested:
        end_build(session, settings, build, CancelledError())
    elif build.lost_attempts >= settings.most_attempts:
        message = f"{reason}; {build.lost_attempts} attempts have ended that way."
        end_build(
            session,
            settings,
            build,
            fault or ServiceError("worker-lost", message, "Check the worker's memory, disk and log, then retry."),
        )
    else:
        build.status, build.lease_expires_at, build.started_at, build.progress = Status.QUEUED, None, None, None
        forget_downloads(session, build)
    append_lines(
        session, build, [f"{reason}. The build is {'queued again' if build.status == Status.QUEUED else 'over'}."]
    )
