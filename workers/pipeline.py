"""The steps of a build, in order. The worker and `wheelyard build` both run this."""

from dataclasses import replace
from functools import partial

from wheelyard.core.progress import Progress
from wheelyard.workers.lock.model import Lock
from wheelyard.workers.requirements.guessing import WrongGuessError
from wheelyard.workers.runtime.build_cache import CachedBuild
from wheelyard.workers.runtime.recorder import Recorder
from wheelyard.workers.runtime.resources import WorkerResources
from wheelyard.workers.steps.auto_fix import (
    add_to_match_published,
    fixing_failures,
    remember_additions,
    run_until_mended,
)
from wheelyard.workers.steps.blaming_sdist import blaming_the_sdist
from wheelyard.workers.steps.build import build_wheels
from wheelyard.workers.steps.fetch import FetchResult, fetch_source
from wheelyard.workers.steps.inspect import inspect_wheels
from wheelyard.workers.steps.lock import lock_inputs
from wheelyard.workers.steps.preflight import CheckedSource, check_source
from wheelyard.workers.steps.publish import keeping_rejected_wheels, publish_wheels
from wheelyard.workers.steps.recovering import restart_after_damage
from wheelyard.workers.steps.repair import repair_wheels
from wheelyard.workers.steps.request import BuildHost, BuildRun, Request
from wheelyard.workers.steps.task_context import task_context
from wheelyard.workers.steps.test import run_wheel_test
from wheelyard.workers.steps.tester import Tester
from wheelyard.workers.steps.verify import verify_wheels


def run_build(
    request: Request, host: BuildHost, resources: WorkerResources, recorder: Recorder, progress: Progress
) -> None:
    def build() -> None:
        with task_context(resources, request.owner, recorder, progress, request.transport, request.share) as context:
            run = BuildRun(request, host, replace(context, on_name=host.check_name, at_hand=request.at_hand), recorder)

            fetched = fetch_source(run)
            run = run.with_target(fetched.target).with_own_wheels(fetched.planned.plan)
            context.budget.learned_memory = host.learned_memory
            run_until_mended(run, fetched, partial(_check_build_and_publish, run))

    restart_after_damage(recorder, build)


def _check_build_and_publish(run: BuildRun, fetched: FetchResult) -> None:
    with fixing_failures(run, fetched), blaming_the_sdist(run):
        source = check_source(run, fetched)
        if run.request.dry_run:
            return
        tester = Tester(run.context, source.preflight)
        try:
            lock, built = _lock_build_and_repair(run, source, tester, may_guess=run.request.reuse)
        except WrongGuessError:
            run.recorder.say("The backend's requirements changed since the last build. Restarting with the new ones")
            source.reset_tree(run.context)
            lock, built = _lock_build_and_repair(run, source, tester, may_guess=False)
    with keeping_rejected_wheels(run, fetched, lock, built), fixing_failures(run, fetched), blaming_the_sdist(run):
        comparison = inspect_wheels(run, lock, built)
        add_to_match_published(run, fetched, comparison)
        remember_additions(run, fetched)
        passed = None if run.request.is_tested_later else run_wheel_test(run, fetched, tester, lock, built)
    if run.request.verify:
        verify_wheels(run, source, lock, built, passed)
    publish_wheels(run, fetched, lock, built, passed)


def _lock_build_and_repair(
    run: BuildRun, source: CheckedSource, tester: Tester, *, may_guess: bool
) -> tuple[Lock, CachedBuild]:
    locked = lock_inputs(run, source, may_guess=may_guess)
    if locked.reused:
        return locked.lock, locked.reused
    start_test_sandbox = (lambda: None) if run.request.is_tested_later else tester.start_early
    lock, wheels = build_wheels(run, locked.source, locked, start_test_sandbox)
    return lock, wheels if isinstance(wheels, CachedBuild) else repair_wheels(run, lock, wheels, tester.install_early)
