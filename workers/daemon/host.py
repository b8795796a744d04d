"""The worker's side of the pipeline: it consults the queue, and publishes to the service's index."""

from collections.abc import Callable
from typing import TypeVar

from wheelyard.core.channels import index_path
from wheelyard.core.errors import BuildFailedError, ServiceError
from wheelyard.core.grids import UsualGrid
from wheelyard.core.records import Verdict
from wheelyard.core.targets import Target
from wheelyard.recipes.plans import Plan
from wheelyard.service.builds.claims import Claim
from wheelyard.service.builds.grids import take_cell
from wheelyard.service.builds.scheduling import Needs
from wheelyard.service.publishing.index import check_name, publish
from wheelyard.wheels.artifacts import Delivery
from wheelyard.workers.daemon.database_retries import retry_database
from wheelyard.workers.daemon.recorder import DatabaseRecorder
from wheelyard.workers.runtime.resources import WorkerResources

T = TypeVar("T")


class WrongWorkerError(ServiceError):
    def __init__(self, needs: Needs, lacking: list[str]) -> None:
        super().__init__("wrong-worker", f"The recipe needs {' and '.join(lacking)}.", "Another worker will take it.")
        self.needs = needs


class HandedOnError(ServiceError):
    """The build is queued again; this is not a failure."""

    def __init__(self, reason: str) -> None:
        super().__init__("handed-on", f"{reason}.", "The build is queued again, and restarts by itself.")
        self.reason = reason


class WorkerHost:
    def __init__(self, claim: Claim, resources: WorkerResources, recorder: DatabaseRecorder) -> None:
        self._claim = claim
        self._resources = resources
        self._recorder = recorder

    @property
    def learned_memory(self) -> int:
        return self._claim.learned_memory

    def remember_memory(self, per_job: int) -> None:
        self._retrying(lambda: self._claim.remember_memory(per_job))

    def choose_target(self, usual: UsualGrid) -> Target:
        if self._claim.build.open_grid:
            self._retrying(self._recorder.flush)  # builds that are added copy its commit
            self._retrying(lambda: take_cell(self._claim, usual))
        return self._claim.build.target

    def check_plan(self, plan: Plan) -> None:
        needs = Needs.of(plan)
        if lacking := needs.lacking_in(self._claim.worker):
            raise WrongWorkerError(needs, lacking)

    def check_name(self, distribution: str) -> None:
        self._retrying(lambda: check_name(self._claim, distribution))

    def before_building(self, family: str, digest: str) -> None:
        if other := self._retrying(lambda: self._claim.start_building(family, digest)):
            raise HandedOnError(f"Build {other} is making this wheel")

    def before_verifying(self) -> set[str]:
        if self._retrying(self._claim.leave_verifying_to_another):
            raise HandedOnError("Another worker is to verify the wheel")
        return self._retrying(self._claim.other_machines)

    def check_verdict(self, verdict: Verdict, hashes: set[str]) -> None:
        if not self._claim.project.require_reproducible:
            return
        self._retrying(self._recorder.flush)
        if verdict is not Verdict.REPRODUCIBLE or self._claim.is_known_to_differ(hashes):
            what = "did not build" if verdict is Verdict.UNVERIFIED else "gave other bytes"
            raise BuildFailedError(
                "not-reproducible",
                f"The lock {what} a second time, and the project requires a reproducible wheel.",
                "Remove the cause that the differences name, or turn require_reproducible off.",
            )

    def deliver(self, delivery: Delivery) -> None:
        for wheel in self._retrying(lambda: publish(self._claim, self._resources.artifacts, delivery)):
            if wheel.rejected:
                self._recorder.say(f"{wheel.filename} can be downloaded from this build, and is on no index")
            elif wheel.unlisted_reason:
                self._recorder.say(f"{wheel.filename} is kept outside the index. {wheel.unlisted_reason}")
            else:
                self._recorder.say(f"Published {wheel.filename} to {index_path(wheel.channel, wheel.variant)}")

    def _retrying(self, call: Callable[[], T]) -> T:
        return retry_database(call, self._resources.settings.lease_seconds)
