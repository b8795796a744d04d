"""The way of a build, from a request to published wheels. The worker and the one-shot command both run this."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from wheelyard.core.addresses import Address
from wheelyard.core.errors import BuildFailedError
from wheelyard.core.files import scratch_folder
from wheelyard.core.progress import Progress
from wheelyard.core.records import StepName
from wheelyard.core.targets import Target
from wheelyard.images.layers import bare_image, builder_image
from wheelyard.service.artifacts import Artifact
from wheelyard.service.channels import RELEASE
from wheelyard.service.recipes import Recipe
from wheelyard.service.remotes import Transport
from wheelyard.workers.lock import REVISION, GitSource, Lock, LockFile, PassedTest
from wheelyard.workers.recorder import Recorder
from wheelyard.workers.requirements.provisions import Provisions
from wheelyard.workers.sources.fetching import Fetched
from wheelyard.workers.sources.project_files import BuildSystem, find_recipe, read_build_system
from wheelyard.workers.steps.building import Builder, Built
from wheelyard.workers.steps.testing import run_test
from wheelyard.workers.workshop import Workshop
from wheelyard.workers.workspace import Workspace


@dataclass(frozen=True)
class Request:
    address: Address
    ref: str | None
    target: Target
    # Names this attempt's containers and its work folder.
    owner: str
    recipe: Recipe | None = None
    release_pattern: str = "*"
    transport: Transport | None = None
    as_it_stands: bool = False
    reuse: bool = True
    refresh: bool = False


@dataclass(frozen=True)
class Product:
    """Tested wheels, whose bytes are in the artifact store."""

    lock_file: LockFile
    channel: str
    # When the ref was read. Of two builds of a branch, the one that read it later is the current one.
    fetched_at: datetime


def run_build(
    request: Request, workshop: Workshop, recorder: Recorder, progress: Progress, publish: Callable[[Product], None]
) -> None:
    work = workshop.settings.data / "work"
    try:
        with (
            scratch_folder(work, f"{request.owner}.") as root,
            _time_limit(workshop.settings.timeout_seconds, progress),
        ):
            _Run(
                request, workshop, Workspace(workshop, root, request.owner, progress, request.transport), recorder
            ).run(publish)
    finally:
        recorder.skip_the_rest()


class _Run:
    def __init__(self, request: Request, workshop: Workshop, space: Workspace, recorder: Recorder) -> None:
        self._request = request
        self._workshop = workshop
        self._space = space
        self._recorder = recorder
        self._say = recorder.say
        self._builder = Builder(space, request.target, builder_image(request.target))

    def run(self, publish: Callable[[Product], None]) -> None:
        step, kept = self._recorder.step, self._workshop.kept
        with step(StepName.FETCH):
            fetched_at = datetime.now(UTC)
            fetched, tree = self._fetch()
            recipe = self._recipe(tree)
            system = read_build_system(tree, recipe.package_dir)
            channel = fetched.ref.channel(self._request.release_pattern)
        with step(StepName.LOCK):
            provisions = Provisions(self._space, self._builder, fetched.reach, refresh=self._request.refresh)
            lock = self._lock(fetched, recipe, system, provisions, release=channel == RELEASE)
            wheels = kept.wheels_of(lock) if self._request.reuse else ()
            passed = kept.passed(lock, wheels) if wheels else None
            if wheels:
                self._say("This lock was built before, so its wheel is reused")
                self._recorder.note(reused=True)
                self._recorder.skip(StepName.BUILD, StepName.REPAIR, *([StepName.TEST] if passed else []))
        if not wheels:
            wheels = self._build(lock, tree, system, provisions)
        if not passed:
            with step(StepName.TEST):
                passed = self._test(lock, wheels, provisions)
        with step(StepName.PUBLISH):
            self._space.progress.check()
            publish(
                Product(LockFile(digest=lock.digest, wheels=wheels, inputs=lock, tested=passed), channel, fetched_at)
            )

    def _fetch(self) -> tuple[Fetched, Path]:
        request, sources = self._request, self._space.sources
        fetched = sources.pin(request.address, request.ref, as_it_stands=request.as_it_stands)
        source = fetched.source
        if isinstance(source, GitSource):
            self._recorder.note(commit=source.commit, commit_subject=sources.subject_of(source))
            if request.ref is None:
                self._recorder.note(ref=fetched.ref.name)
            self._say(f"{source.url}: {fetched.ref.kind} {fetched.ref.name} is at {source.commit[:12]}")
        else:
            self._say(f"{source.url}: {source.kind} {source.sha256[:12]}")
        tree = self._space.new_folder("source")
        sources.lay_out(source, tree)
        return fetched, tree

    def _recipe(self, tree: Path) -> Recipe:
        if self._request.recipe is not None:
            return self._request.recipe
        recipe, origin = find_recipe(tree)
        if origin:
            self._say(f"Recipe: {origin}")
        return recipe

    def _lock(
        self, fetched: Fetched, recipe: Recipe, system: BuildSystem, provisions: Provisions, *, release: bool
    ) -> Lock:
        image, target, sandbox = self._builder.image, self._request.target, self._workshop.sandbox
        self._say(f"Sandbox: {sandbox.name}" + (f". {sandbox.notice}" if sandbox.notice else ""))
        self._space.prepare(image)
        self._recorder.note(image=image.tag)
        lock = Lock(
            revision=REVISION,
            source=fetched.source,
            release=release,
            python=target.python,
            variant=target.variant,
            platform=target.platform,
            recipe=recipe,
            toolchain=image.layers,
            requirements=provisions.for_building(fetched.source, recipe, system),
        )
        self._recorder.note(lock_digest=lock.digest)
        self._say(f"Image: {image.tag}")
        self._say("Build requirements: " + (", ".join(f"{p.name} {p.version}" for p in lock.requirements) or "none"))
        self._say(f"Lock: {lock.digest}")
        return lock

    def _build(self, lock: Lock, tree: Path, system: BuildSystem, provisions: Provisions) -> tuple[Artifact, ...]:
        with self._recorder.step(StepName.BUILD):
            environment = provisions.environment(lock.requirements)
            built = self._builder.build(tree, lock.source.epoch, lock.recipe, system, environment)
            if not built.native:
                _require_pure_tags(built)
                self._say("The wheel is pure Python, so it needs no repair")
                self._recorder.skip(StepName.REPAIR)
                return self._finish(lock, built)
        with self._recorder.step(StepName.REPAIR):
            return self._finish(lock, built)

    def _finish(self, lock: Lock, built: Built) -> tuple[Artifact, ...]:
        wheels = self._workshop.kept.keep(lock, self._builder.finish(built, lock.build_tag))
        # If another build of this lock finished first, its wheels are the ones that this name stands for.
        return (self._workshop.kept.wheels_of(lock) or wheels) if self._request.reuse else wheels

    def _test(self, lock: Lock, wheels: tuple[Artifact, ...], provisions: Provisions) -> PassedTest:
        files = {wheel.filename: self._workshop.artifacts.path(wheel.sha256) for wheel in wheels}
        passed = run_test(self._space, provisions, bare_image(lock.image), files, lock.recipe.test)
        self._workshop.kept.record_pass(lock, wheels, passed)
        return passed


def _require_pure_tags(built: Built) -> None:
    for wheel in built.wheels:
        if not wheel.name.endswith("-any.whl"):
            raise BuildFailedError(
                "compiled-part-missing",
                f"{wheel.name} is tagged for one platform but holds no compiled file.",
                "An optional extension has probably failed to compile: look for its error in the log above.",
            )


@contextmanager
def _time_limit(seconds: float, progress: Progress) -> Iterator[None]:
    late = BuildFailedError(
        "timed-out", f"The build ran past its limit of {seconds:g} seconds.", "Raise WHEELYARD_TIMEOUT_SECONDS."
    )
    timer = threading.Timer(seconds, progress.stop, [late])
    timer.daemon = True
    timer.start()
    try:
        yield
    finally:
        timer.cancel()
