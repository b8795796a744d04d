"""What a server's worker does with a lock that the server itself wrote: verify it, or bundle it."""

from wheelyard.core.addresses import Reach, host_of, local_path_of
from wheelyard.core.errors import BuildFailedError
from wheelyard.core.records import StepName, Verdict
from wheelyard.workers.lock import GitSource, Lock, LockFile, SourcePin
from wheelyard.workers.recorder import Recorder
from wheelyard.workers.reproducing.bundles import write_bundle
from wheelyard.workers.reproducing.rebuilding import gather_inputs, verify
from wheelyard.workers.reproducing.untrusted import all_pins
from wheelyard.workers.workshop import Workshop
from wheelyard.workers.workspace import Workspace


def verify_lock(
    lock_file: LockFile, workshop: Workshop, space: Workspace, recorder: Recorder, *, admins_recipe: bool
) -> None:
    lock = lock_file.inputs
    reach = _reach_of(space, lock)
    recorder.note(lock_digest=lock.digest, hermetic=lock.recipe.hermetic)
    with recorder.step(StepName.FETCH):
        gather_inputs(space, lock, reach)
    with recorder.step(StepName.VERIFY):
        space.fit_jobs(lock.recipe)
        kept = workshop.kept.of(lock)
        origin = kept.origin if kept and kept.wheels == lock_file.wheels else None
        wheels = {wheel: workshop.artifacts.path(wheel.sha256) for wheel in lock_file.wheels}
        found = verify(space, lock, wheels, origin, reach, None if admins_recipe else reach)
        found.record(recorder)
        if found.verdict is Verdict.UNVERIFIED:
            raise BuildFailedError(
                "not-verified", "The lock did not build a second time.", "The first error in the log names the cause."
            )


def bundle_lock(
    lock_file: LockFile, workshop: Workshop, space: Workspace, recorder: Recorder, *, admins_recipe: bool
) -> None:
    reach, path = _reach_of(space, lock_file.inputs), space.new_folder("bundle") / "bundle.tar"
    with recorder.step(StepName.FETCH), path.open("wb") as output:
        write_bundle(space, lock_file, reach, None if admins_recipe else reach, output, with_nvidia=False)
    with recorder.step(StepName.PUBLISH):
        blob = workshop.artifacts.add(path)
        recorder.note(bundle_sha256=blob.sha256)
        recorder.say(f"The bundle is ready ({blob.size / 1e6:.0f} MB)")


def _reach_of(space: Workspace, lock: Lock) -> Reach:
    """Every address in it was checked when it was made."""
    pins = list(all_pins(lock.requirements))
    urls = [pin.url for pin in pins if not isinstance(pin, SourcePin) and pin.url]
    for source in (lock.source, *(pin.source for pin in pins if isinstance(pin, SourcePin))):
        urls += [each.url for each in source.repositories] if isinstance(source, GitSource) else [source.url]
    urls = [url for url in urls if not url.startswith("pypi:")]
    own = space.sources.reach_of(lock.source)
    hosts = own.hosts | {host for url in urls if (host := host_of(url))}
    return Reach(hosts, local_paths=own.local_paths or any(map(local_path_of, urls)))
