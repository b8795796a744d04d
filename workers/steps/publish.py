"""The publish step: hand the wheels, their lock and their provenance to the host."""

from collections.abc import Iterator
from contextlib import contextmanager

from wheelyard.core.errors import BuildFailedError
from wheelyard.core.records import StepName
from wheelyard.wheels.artifacts import Artifact, Delivery, WheelNeeds
from wheelyard.workers.lock.model import Lock, LockFile, PassedTest
from wheelyard.workers.lock.validation import flags_to_rebuild
from wheelyard.workers.runtime.build_cache import CachedBuild
from wheelyard.workers.steps.fetch import FetchResult
from wheelyard.workers.steps.inspect import facts_about
from wheelyard.workers.steps.provenance import make_sbom, make_statement
from wheelyard.workers.steps.request import BuildRun


def publish_wheels(
    run: BuildRun, fetched: FetchResult, lock: Lock, built: CachedBuild, passed: PassedTest | None
) -> None:
    with run.recorder.step(StepName.PUBLISH):
        run.context.progress.check()
        run.host.deliver(_delivery(run, fetched, lock, built, passed, rejection=None))


@contextmanager
def keeping_rejected_wheels(
    run: BuildRun, fetched: FetchResult, lock: Lock, built: CachedBuild, passed: PassedTest | None = None
) -> Iterator[None]:
    """If the block fails the build, deliver the wheels as rejected: users can download them, but no index has them."""
    try:
        yield
    except BuildFailedError as error:
        run.host.deliver(_delivery(run, fetched, lock, built, passed, error.message))
        raise


def _delivery(
    run: BuildRun,
    fetched: FetchResult,
    lock: Lock,
    built: CachedBuild,
    passed: PassedTest | None,
    rejection: str | None,
) -> Delivery:
    facts, surveys = facts_about(lock, built.survey), {wheel.filename: wheel for wheel in built.survey.wheels}

    def describe(wheel: Artifact) -> tuple[bytes, bytes]:
        statement = make_statement(wheel, lock, run.context.settings.own_url, run.request.owner)
        return statement, make_sbom(wheel, surveys.get(wheel.filename), lock)

    return Delivery(
        wheels=built.wheels,
        lock_file=LockFile.of(lock, built.wheels, passed, run.fixes.added).render(),
        channel=fetched.channel,
        fetched_at=fetched.fetched_at,
        variant=lock.variant,
        against=lock.recipe.against,
        needs={name: WheelNeeds(facts.left_out(wheel), wheel.architectures) for name, wheel in surveys.items()},
        rejection=rejection,
        inputs=sorted(run.context.sources.copied),
        describe=describe,
        rebuild_flags=flags_to_rebuild(lock),
        sdist=lock.sdist.file if lock.sdist else None,
    )
