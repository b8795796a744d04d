"""The build step: run the project's build, again if the network or the memory fails it."""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace

from wheelyard.core.records import StepName
from wheelyard.workers.builder.building import RawWheels
from wheelyard.workers.lock.model import Lock
from wheelyard.workers.runtime.build_cache import CachedBuild
from wheelyard.workers.sidecars.compiler_cache import CompilerCache
from wheelyard.workers.steps.downloading import complete_lock
from wheelyard.workers.steps.lock import LockResult
from wheelyard.workers.steps.preflight import CheckedSource
from wheelyard.workers.steps.repair import repair_and_store
from wheelyard.workers.steps.request import BuildRun
from wheelyard.workers.steps.retries import retry_network_errors, retry_with_fewer_jobs


def build_wheels(
    run: BuildRun, source: CheckedSource, locked: LockResult, start_test_sandbox: Callable[[], None]
) -> tuple[Lock, RawWheels | CachedBuild]:
    """Return the lock with the build's downloads, and the wheels to repair. Those with no binary are already stored."""
    recorder, budget = run.recorder, run.context.budget
    with recorder.step(StepName.BUILD):
        planned_jobs = budget.jobs
        raw = _build(run, source, locked, start_test_sandbox)
        lock = complete_lock(run, locked.lock, raw.downloads)
        for wheel in raw.files:
            run.host.check_name(wheel.name.partition("-")[0])
        if (use := raw.report.cache) and (use.hits or use.misses):
            recorder.say(f"From the compiler cache: {use}")
            recorder.note(compiler_cache=use)
        if budget.jobs < planned_jobs:
            run.host.remember_memory(budget.memory // budget.jobs)
            recorder.say(f"Later builds will give each job {budget.memory / budget.jobs / 2**30:.1f} GiB")
        if raw.has_binaries:
            return lock, raw
        recorder.say("The wheel holds no binary, so it needs no repair")
        recorder.skip(StepName.REPAIR)
        return lock, repair_and_store(run, lock, raw)


def _build(
    run: BuildRun, source: CheckedSource, locked: LockResult, start_test_sandbox: Callable[[], None]
) -> RawWheels:
    context, checked, lock, guess = run.context, source.preflight, locked.lock, locked.guess
    uses_cache = run.request.reuse and context.settings.compiler_cache_size
    cache = CompilerCache(context, run.request.project, lock) if uses_cache else None
    environment = checked.supplier.environment(lock.requirements)
    planned = replace(checked.planned, dependencies=lock.dependencies)
    # After a failed download, make carries on where it stopped. A script cannot be trusted to.
    can_resume = lock.recipe.cmake is not None and not lock.recipe.before_build

    def start_other_jobs() -> None:
        if guess:
            guess.start_checking()
        start_test_sandbox()

    def attempt(*, from_scratch: bool) -> RawWheels:
        if from_scratch:
            source.reset_tree(context)
        tree = source.fetched.tree.path
        return checked.builder.build(
            tree,
            planned,
            checked.system,
            environment,
            cache,
            start_other_jobs,
            lambda timings: run.recorder.note(timings=timings),
        )

    def attempt_with_retries(ran_out_of_memory: bool) -> RawWheels:
        return retry_network_errors(
            context, lambda is_retry: attempt(from_scratch=not can_resume if is_retry else ran_out_of_memory)
        )

    with guess.relied_on() if guess else nullcontext():
        return retry_with_fewer_jobs(context.budget, run.recorder, attempt_with_retries)
