"""Runs one attempt at a claimed build, and keeps its lease meanwhile."""

import logging
import threading
import time
from functools import partial

from sqlalchemy.exc import SQLAlchemyError

from wheelyard.core.addresses import followed_name, parse_project_source
from wheelyard.core.errors import CancelledError, ServiceError, WheelyardError, as_wheelyard_error
from wheelyard.core.progress import Progress
from wheelyard.core.records import StepName, Task
from wheelyard.service.builds.claims import Claim, LeaseLostError
from wheelyard.service.builds.unchanged import SCHEDULE, skip_if_unchanged
from wheelyard.service.database.tables import cache_scope
from wheelyard.workers.daemon.database_retries import retry_database
from wheelyard.workers.daemon.forks.detection import CheckedCommit, TrustChangedError
from wheelyard.workers.daemon.forks.grants import Grants, grants_for
from wheelyard.workers.daemon.host import HandedOnError, WrongWorkerError
from wheelyard.workers.daemon.recorder import DatabaseRecorder
from wheelyard.workers.daemon.wanted_release import WantedRelease
from wheelyard.workers.daemon.wheelhouse_tasks import WheelhouseTasks
from wheelyard.workers.lock.reading import read_lock
from wheelyard.workers.pipeline import run_build
from wheelyard.workers.runtime.disk import CrowdedOutError
from wheelyard.workers.runtime.resources import WorkerResources
from wheelyard.workers.sandbox.machine import Share
from wheelyard.workers.steps.request import Request
from wheelyard.workers.steps.task_context import task_context
from wheelyard.workers.tasks.follow_ups import FOLLOW_UPS, FollowUpRun

_FLUSH_SECONDS = 0.25
# After these errors the build is queued again, since another attempt or another worker may succeed.
_TEMPORARY_ERRORS = (
    "docker-failed",
    "database-down",
    "storage-failed",
    "input-missing",
    "store-damaged",
    "no-secret-key",
    "wrong-secret-key",
)
_log = logging.getLogger(__name__)


class WorkerStoppingError(ServiceError):
    def __init__(self) -> None:
        super().__init__("worker-stopping", "The worker was told to stop.", "The build starts again by itself.")


class Attempt:
    def __init__(self, claim: Claim, resources: WorkerResources) -> None:
        self._claim = claim
        self._resources = resources
        self._recorder = DatabaseRecorder(claim, resources.settings)
        self.progress = Progress(self._recorder.say)
        self._over = threading.Event()

    def run(self) -> WheelyardError | None:
        build = self._claim.build
        _log.info(
            "Build %d: started (%s, Python %s)",
            build.id,
            self._claim.project.name,
            build.python,
            extra=self._claim.labels,
        )
        heartbeat = threading.Thread(target=self._beat, name=f"heartbeat-{self._claim.owner}", daemon=True)
        heartbeat.start()
        try:
            error = self._work()
        finally:
            self._over.set()
            heartbeat.join()
        try:
            retry_database(lambda: self._end(error), self._resources.settings.lease_seconds)
        except ServiceError as lost:
            return lost  # another attempt has the build, or will take it once the lease expires
        return error

    def _end(self, error: WheelyardError | None) -> None:
        self._recorder.release_held_lines()
        self._recorder.flush()
        if isinstance(error, WorkerStoppingError):
            self._claim.hand_back("The worker was stopped")
        elif isinstance(error, HandedOnError):
            self._claim.hand_back(error.reason)
        elif isinstance(error, WrongWorkerError):
            self._claim.hand_back("This worker is too small for it", needs=error.needs)
        elif error and error.code == "disk-full":
            self._claim.hand_back("The disk was full", lost=None if isinstance(error, CrowdedOutError) else error)
        elif error and error.code in _TEMPORARY_ERRORS:
            self._claim.hand_back("Docker, the database or the storage failed, or an input was missing", lost=error)
        else:
            self._claim.finish(error)

    def _work(self) -> WheelyardError | None:
        build = self._claim.build
        try:
            self._recorder.say(f"Attempt {build.attempt}, on {build.worker}")
            try:
                self._run_task()
            except TrustChangedError as found:
                self._recorder.say(f"{found.message} Starting again")
                self._recorder.go_back(StepName.FETCH, ())
                self._run_task()
        except Exception as error:
            if not isinstance(error, WheelyardError | OSError):
                _log.exception("Build %d hit an unforeseen error", build.id, extra=self._claim.labels)
            return as_wheelyard_error(error)
        return None

    def _run_task(self) -> None:
        build, share = self._claim.build, Share(self._claim.worker.slot_cores, self._claim.worker.slot_memory)
        with grants_for(self._claim, self._resources, self._recorder.say) as grants:
            if build.task in (Task.WHEELHOUSE, Task.PACKAGE):
                tasks = WheelhouseTasks(self._claim, grants.resources, self._recorder, self.progress)
                (tasks.plan if build.task == Task.WHEELHOUSE else tasks.build)(grants.transport, share)
            else:
                (self._build if build.of_build is None else self._follow_up)(grants, share)

    def _build(self, grants: Grants, share: Share) -> None:
        build, project = self._claim.build, self._claim.project
        choice = WantedRelease if followed_name(project.source) else CheckedCommit
        request = Request(
            address=parse_project_source(project.source),
            ref=build.ref and (build.ref_namespace or "") + build.ref,
            source_choice=choice(self._claim, self._resources.settings.lease_seconds),
            target=build.target,
            owner=self._claim.owner,
            recipe=grants.recipe,
            release_pattern=project.release_pattern,
            transport=grants.transport,
            share=share,
            project=cache_scope(project.id, project.name),
            on_reuse=self._skip_if_unchanged if build.requested_by == SCHEDULE else None,
            asked_at=build.created_at.timestamp(),
            refresh=build.refresh,
            sdist=build.with_sdist,
            dry_run=build.task == Task.PREFLIGHT,
            verify=bool(build.verify or project.require_reproducible),
            own_wheels=grants.own_wheels,
        )
        host = grants.host(self._claim, grants.resources, self._recorder)
        run_build(request, host, grants.resources, self._recorder, self.progress)

    def _skip_if_unchanged(self, digest: str, channel: str) -> None:
        patience = self._resources.settings.lease_seconds
        retry_database(self._recorder.flush, patience)  # stores the ref and the variant that the fetch found
        retry_database(partial(skip_if_unchanged, self._claim, digest, channel), patience)

    def _follow_up(self, grants: Grants, share: Share) -> None:
        claim, resources, recorder = self._claim, grants.resources, self._recorder
        wheel = retry_database(claim.wheels_to_follow_up, resources.settings.lease_seconds)[0]
        lock_file = read_lock(b"".join(resources.artifacts.read(wheel.lock_sha256)), f"The lock of {wheel.filename}")
        with task_context(resources, claim.owner, recorder, self.progress, grants.transport, share) as context:
            other_machines = retry_database(claim.other_machines, resources.settings.lease_seconds)
            context.budget.learned_memory = claim.learned_memory
            FOLLOW_UPS[claim.build.task](FollowUpRun(lock_file, context, recorder, grants.recipe, other_machines))

    def _beat(self) -> None:
        """Store what is new and renew the lease. Stop the build if it was cancelled or another attempt has it."""
        renewed = time.monotonic()
        while not self._over.wait(_FLUSH_SECONDS):
            try:
                if (
                    self._recorder.has_unsaved_changes
                    or time.monotonic() - renewed > self._resources.settings.lease_seconds / 4
                ):
                    self._recorder.flush()
                    renewed = time.monotonic()
                if self._claim.cancel_requested():
                    self.progress.stop(CancelledError())
                elif self._claim.build.task == Task.VERIFY and self._claim.holds_up_a_build():
                    self.progress.stop(HandedOnError("The verification was stopped so that a waiting build can run"))
            except LeaseLostError as error:
                self.progress.stop(error)
                return
            except SQLAlchemyError as error:
                _log.warning("Build %d could not write to the database: %s", self._claim.build.id, error)
