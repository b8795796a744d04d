"""The repair step: bundle the libraries that the wheels need, and store the result under the lock's digest."""

from collections.abc import Callable, Sequence
from pathlib import Path

from wheelyard.core.records import StepName
from wheelyard.workers.builder.building import RawWheels
from wheelyard.workers.lock.model import Lock
from wheelyard.workers.runtime.build_cache import CachedBuild, Origin
from wheelyard.workers.sandbox.machine import machine_id, whole_machine
from wheelyard.workers.steps.downloading import remember_outcome
from wheelyard.workers.steps.request import BuildRun
from wheelyard.workers.steps.sharing import offer


def repair_wheels(
    run: BuildRun, lock: Lock, raw: RawWheels, on_repaired: Callable[[Sequence[Path]], None]
) -> CachedBuild:
    with run.recorder.step(StepName.REPAIR):
        return repair_and_store(run, lock, raw, on_repaired)


def repair_and_store(
    run: BuildRun, lock: Lock, raw: RawWheels, on_repaired: Callable[[Sequence[Path]], None] = lambda _: None
) -> CachedBuild:
    context, cache = run.context, run.context.resources.build_cache
    files, survey = raw.repair(lock.build_tag)
    on_repaired(files)
    origin = Origin(jobs=context.budget.jobs, machine=machine_id(), processors=whole_machine().cores)
    stored = cache.keep(lock, files, survey, context.sources.copied, origin)
    if not raw.has_failed_download:
        offer(context.resources.artifacts.storage, lock, stored)
        remember_outcome(run, lock, stored)
    # If another build of this lock finished first, use its wheels: a file name must never get other bytes.
    return (cache.of(lock) or stored) if run.request.reuse else stored
