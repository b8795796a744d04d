"""The lock step: resolve the build requirements, and look for a wheel that this lock has already given."""

from dataclasses import dataclass

from wheelyard.core.records import StepName
from wheelyard.workers.downloads.memory import DownloadMemory
from wheelyard.workers.lock.model import Lock
from wheelyard.workers.requirements.guessing import Guess
from wheelyard.workers.runtime.build_cache import CachedBuild
from wheelyard.workers.steps.downloading import adopt_downloads, lock_of_last_build
from wheelyard.workers.steps.preflight import CheckedSource
from wheelyard.workers.steps.request import BuildRun
from wheelyard.workers.steps.retries import retry_network_errors
from wheelyard.workers.steps.sdist import with_sdist
from wheelyard.workers.steps.sharing import family_of, find_shared


@dataclass(frozen=True)
class LockResult:
    lock: Lock
    # With its sdist, if the request asked for one.
    source: CheckedSource
    # Set if the lock assumes that the backend asks for the same requirements as last time.
    guess: Guess | None = None
    # Set if nothing has to be built.
    reused: CachedBuild | None = None


def lock_inputs(run: BuildRun, source: CheckedSource, *, may_guess: bool) -> LockResult:
    with run.recorder.step(StepName.LOCK):
        source = with_sdist(run, source) if run.request.sdist else source
        locked = resolve_lock(run, source, may_guess=may_guess)
        may_reuse = run.request.reuse and not run.fixes.must_compile
        if may_reuse and (earlier := _find_earlier_build(run, source, locked.lock)):
            if locked.guess:
                locked.guess.confirm()
            if run.request.on_reuse:
                run.request.on_reuse(earlier[0].digest, source.fetched.channel)
            return _reuse(run, locked, *earlier)
        run.host.before_building(family_of(locked.lock), locked.lock.digest)
        return locked


def resolve_lock(run: BuildRun, source: CheckedSource, *, may_guess: bool = False) -> LockResult:
    context, recorder, checked = run.context, run.recorder, source.preflight
    image = checked.builder.setup.image
    context.runner.prepare(image)
    recorder.note(image=image.tag)
    # Releases guess only from releases: what a branch asked for must never run with a release's compiler cache.
    guess_scope = (run.request.project, source.fetched.is_release)
    planned = checked.supplier.with_dependencies(checked.planned)
    # A release asks its backend every time, and so does a build that has inputs outside its tree.
    always_asks = source.fetched.is_release or planned.sdist or planned.plan.may_download
    tree = None if always_asks else source.fetched.tree.path
    pins, guess = retry_network_errors(
        context,
        lambda _: checked.supplier.for_building(planned, checked.system, guess_scope, may_guess=may_guess, tree=tree),
    )
    context.failure.lock = lock = source.lock_with(pins, planned.dependencies)
    recorder.note(lock_digest=lock.digest)
    recorder.say(f"Image: {image.tag}")
    recorder.say("Build requirements: " + (", ".join(dict.fromkeys(f"{p.name} {p.version}" for p in pins)) or "none"))
    recorder.say(f"Lock: {lock.digest}")
    return LockResult(lock, source, guess)


def _find_earlier_build(run: BuildRun, source: CheckedSource, lock: Lock) -> tuple[Lock, CachedBuild] | None:
    request, resources = run.request, run.context.resources
    memory = DownloadMemory(resources.artifacts.storage, request.project)

    def is_current(earlier: Lock) -> bool:
        """Another project's downloads are not this one's, and a refresh for another Python may have replaced them."""
        return all(map(memory.has, earlier.downloads))

    if (last := lock_of_last_build(run, lock)) and is_current(last) and (cached := resources.build_cache.of(last)):
        return last, cached
    not_before = request.asked_at - (0 if request.refresh else resources.settings.resolution_hours * 3600)
    interpreter = source.preflight.supplier.interpreter
    shared = find_shared(resources.artifacts.storage, resources.build_cache, lock, interpreter, not_before)
    return shared if shared and is_current(shared[0]) and _built_here(shared[0]) == _built_here(lock) else None


def _built_here(lock: Lock) -> set[str]:
    """These change with each build of their project, so a wheel made with other ones may be out of date."""
    return {pin.sha256 for pin in lock.wheel_pins if pin.built_here}


def _reuse(run: BuildRun, locked: LockResult, earlier: Lock, cached: CachedBuild) -> LockResult:
    run.recorder.say(
        "This lock was built before, so its wheel is reused"
        if earlier.python == locked.lock.python
        else f"The wheel that was built for Python {earlier.python} fits, so it is reused"
    )
    run.recorder.note(reused=True, lock_digest=earlier.digest)
    adopt_downloads(run, earlier)
    run.recorder.skip(StepName.BUILD, StepName.REPAIR)
    # Take this request's recipe, which can differ in its test and in other keys that the digest ignores.
    return LockResult(earlier.model_copy(update={"recipe": locked.lock.recipe}), locked.source, reused=cached)
