"""The tasks that a server's worker runs on a lock that the server itself wrote."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from wheelyard.core.addresses import AllowedAddresses, host_of, local_path_of
from wheelyard.core.damage import require_no_damage
from wheelyard.core.records import StepName, Task
from wheelyard.recipes.model import Recipe
from wheelyard.workers.builder.planning import allowed_for_downloads
from wheelyard.workers.builder.setup import choose_job_count
from wheelyard.workers.downloads.listing import replayed_rows
from wheelyard.workers.lock.model import LockFile
from wheelyard.workers.runtime.context import BuildContext
from wheelyard.workers.runtime.recorder import Recorder
from wheelyard.workers.steps.rebuilding import gather_inputs
from wheelyard.workers.steps.verify import SecondBuild
from wheelyard.workers.tasks.bundles import write_bundle


@dataclass(frozen=True)
class FollowUpRun:
    lock_file: LockFile
    context: BuildContext
    recorder: Recorder
    # The project's recipe as it is now, if an admin gave it one.
    recipe: Recipe | None
    other_machines: set[str]

    @property
    def allowed(self) -> AllowedAddresses:
        """All of the lock's addresses, since each was checked when the lock was made."""
        lock = self.lock_file.inputs
        own = self.context.sources.allowed_for(lock.source)
        addresses = [url for part in lock.parts for url in part.addresses]
        hosts = own.hosts | {host for url in addresses if (host := host_of(url))}
        hosts |= {host for part in lock.parts for host in part.recipe.download_hosts}
        return AllowedAddresses(hosts, local_paths=own.local_paths or any(map(local_path_of, addresses)))

    @property
    def allowed_downloads(self) -> AllowedAddresses | None:
        return allowed_for_downloads(self.recipe, self.allowed)


def verify_lock(run: FollowUpRun) -> None:
    lock, context, recorder, resources = run.lock_file.inputs, run.context, run.recorder, run.context.resources
    recorder.note(lock_digest=lock.digest, hermetic=lock.recipe.hermetic, downloads=replayed_rows(lock.downloads))
    with recorder.step(StepName.FETCH):
        gather_inputs(context.sources, lock, run.allowed)
    with recorder.step(StepName.VERIFY):
        choose_job_count(context, lock.recipe)
        cached = resources.build_cache.of(lock)
        origin = cached.origin if cached and cached.wheels == run.lock_file.wheels else None
        wheels = {wheel: resources.artifacts.path(wheel.sha256) for wheel in lock.files_with(run.lock_file.wheels)}
        found = SecondBuild(
            context, lock, wheels, origin, run.other_machines, run.allowed, run.allowed_downloads
        ).verify()
        found.record(recorder)
        if found.error:
            raise found.error


def bundle_lock(run: FollowUpRun) -> None:
    path = run.context.folders.new("bundle") / "bundle.tar"
    with run.recorder.step(StepName.FETCH), path.open("wb") as output:
        write_bundle(run.context, run.lock_file, run.allowed, run.allowed_downloads, output, for_redistribution=True)
    with run.recorder.step(StepName.PUBLISH):
        require_no_damage()
        blob = run.context.resources.artifacts.add(path)
        run.recorder.note(bundle_sha256=blob.sha256)
        run.recorder.say(f"The bundle is ready ({blob.size / 1e6:.0f} MB)")


FOLLOW_UPS: Mapping[str, Callable[[FollowUpRun], None]] = {
    Task.VERIFY: verify_lock,
    Task.BUNDLE: bundle_lock,
}
