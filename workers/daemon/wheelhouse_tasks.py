"""A worker's two tasks for a wheelhouse: planning it, and building one of its packages."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeVar

from wheelyard.core.build_order import failure_of, has_ended
from wheelyard.core.channels import wheelhouse_channel
from wheelyard.core.progress import Progress
from wheelyard.core.records import StepName
from wheelyard.core.remotes import Transport
from wheelyard.core.wheelhouses import FromSource, PackageState, PlannedPackage
from wheelyard.service.builds.claims import Claim
from wheelyard.service.maintenance.ownership import claim_store_for
from wheelyard.service.wheelhouses.plans import Offer, read_job, read_request, store_outcome, store_plan
from wheelyard.service.wheelhouses.requests import read_upload
from wheelyard.storage.download_records import mark_used
from wheelyard.wheels.artifacts import Delivery, read_wheel
from wheelyard.workers.daemon.database_retries import retry_database
from wheelyard.workers.daemon.host import WorkerHost
from wheelyard.workers.daemon.own_wheels import OwnWheels
from wheelyard.workers.daemon.recorder import DatabaseRecorder
from wheelyard.workers.lock.model import GitSource
from wheelyard.workers.pipeline import run_build
from wheelyard.workers.runtime.context import BuildContext
from wheelyard.workers.runtime.resources import WorkerResources
from wheelyard.workers.sandbox.machine import Share
from wheelyard.workers.sources.at_hand import WheelsAtHand
from wheelyard.workers.steps.recovering import restart_after_damage
from wheelyard.workers.steps.task_context import task_context
from wheelyard.workers.wheelhouses.building import Job, PackageBuild
from wheelyard.workers.wheelhouses.planning import Planner, request_findings
from wheelyard.workers.wheelhouses.testing import check_set, wheel_path

T = TypeVar("T")


@dataclass(frozen=True)
class WheelhouseTasks:
    claim: Claim
    resources: WorkerResources
    recorder: DatabaseRecorder
    progress: Progress

    def plan(self, transport: Transport, share: Share) -> None:
        def run() -> None:
            owner = self.claim.owner
            with task_context(self.resources, owner, self.recorder, self.progress, transport, share) as context:
                self._plan(replace(context, at_hand=self._own_wheels()))

        restart_after_damage(self.recorder, run)

    def build(self, transport: Transport, share: Share) -> None:
        package, *tools = self._retrying(partial(read_job, self.claim))
        build = PackageBuild(package, tools, self.claim.build.python)
        self.recorder.say(f"Building {package} for a wheelhouse. {package.why}")
        request = replace(build.request(self.claim.owner, self._own_wheels()), transport=transport, share=share)
        host = _PackageHost(self.claim, self.resources, self.recorder, build)
        run_build(request, host, self.resources, self.recorder, self.progress)

    def _plan(self, context: BuildContext) -> None:
        with self.recorder.step(StepName.LOCK):
            row, upload, earlier = self._retrying(partial(read_request, self.claim))
            self._retrying(lambda: claim_store_for(self.claim.service))
            wanted = read_upload(context.settings, row.file, upload)
            for finding in wanted.findings:
                self.recorder.report(finding)
            from_source = FromSource.parse(row.from_source)
            packages = Planner(context, row.target, wanted, from_source).plan(earlier)
            self._store(packages, {})
            if not has_ended(packages):
                waiting = sum(each.state is PackageState.WAITING for each in packages)
                self.recorder.say(f"Building {waiting} of {len(packages)} packages, each as a build of its own")
                return
            for finding in request_findings(packages, from_source):
                self.recorder.report(finding)
        with self.recorder.step(StepName.PUBLISH):
            offers = {each.id: _offer(context, each) for each in packages if each.is_installed and each.wheel}
            self._store(packages, offers)
            self.recorder.say(f"Stored {len(offers)} of {sum(each.is_installed for each in packages)} wheels")
            if error := failure_of(packages):
                raise error
        with self.recorder.step(StepName.TEST):
            check_set(context, row.target, wanted, packages, self.recorder.report)

    def _store(self, packages: Sequence[PlannedPackage], offers: dict[str, Offer]) -> None:
        store = self.resources.artifacts
        files = {each.id: [sha for sha in _files_of(each) if store.size(sha) is not None] for each in packages}
        for sha256 in {sha256 for needed in files.values() for sha256 in needed}:
            mark_used(store.storage, sha256)  # retention may have read the tables already
        self._retrying(partial(store_plan, self.claim, packages, files, offers))

    def _own_wheels(self) -> WheelsAtHand:
        return WheelsAtHand(owned=OwnWheels(self.claim.service, self.claim.build.target))

    def _retrying(self, call: Callable[[], T]) -> T:
        return retry_database(call, self.resources.settings.lease_seconds)


class _PackageHost(WorkerHost):
    """Packages share a project, so what a project would own or learn does not apply."""

    def __init__(
        self, claim: Claim, resources: WorkerResources, recorder: DatabaseRecorder, build: PackageBuild
    ) -> None:
        super().__init__(claim, resources, recorder)
        self._build = build

    def remember_memory(self, per_job: int) -> None:
        """The same source is not built again."""

    def check_name(self, distribution: str) -> None:
        self._build.check_name(distribution)

    def deliver(self, delivery: Delivery) -> None:
        if not delivery.rejection:
            built = self._build.record(self._resources.artifacts, delivery, self._claim.build.id)
            self._retrying(partial(store_outcome, self._claim, built))
        super().deliver(replace(delivery, channel=wheelhouse_channel(self._claim.build.wheelhouse or 0)))


def _offer(context: BuildContext, package: PlannedPackage) -> Offer:
    assert package.wheel
    context.progress.check()
    store, path = context.resources.artifacts, wheel_path(context, package)
    if package.wheel.sha256 not in store:
        store.add(path)
    metadata = read_wheel(path, package.wheel.filename)
    return Offer(store.add(metadata.content).sha256, metadata.requires_python)


def _files_of(package: PlannedPackage) -> list[str]:
    if package.wheel:
        return list(filter(None, (package.wheel.sha256, package.lock_sha256)))
    source = Job.model_validate(package.job).source if package.job else None
    return [] if source is None or isinstance(source, GitSource) else [source.sha256]
