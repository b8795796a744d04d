"""The way of a build, from a request to published wheels. The worker and the one-shot command both run this."""

import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import TypeVar

from wheelyard.core.addresses import Address
from wheelyard.core.errors import BuildFailedError, WheelyardError, timed_out
from wheelyard.core.files import remove_tree, scratch_folder
from wheelyard.core.progress import Progress
from wheelyard.core.records import Finding, Severity, StepName, Verdict
from wheelyard.core.targets import Target
from wheelyard.core.usage import running_build
from wheelyard.service.artifacts import Artifact, Delivery, WheelNeeds
from wheelyard.service.channels import RELEASE
from wheelyard.service.recipes.model import Recipe
from wheelyard.service.recipes.plans import Plan
from wheelyard.service.remotes import Transport
from wheelyard.workers.inspection.checks import inspect
from wheelyard.workers.inspection.libraries import left_out
from wheelyard.workers.kept import Kept, Origin
from wheelyard.workers.lock import REVISION, GitSource, Lock, LockFile, PassedTest
from wheelyard.workers.machine import Share, disk_trouble, machine_id, whole_machine
from wheelyard.workers.network import NetworkFaultError
from wheelyard.workers.planning import plan_build, with_requirement_files
from wheelyard.workers.provenance import make_sbom, make_statement
from wheelyard.workers.recorder import Recorder
from wheelyard.workers.reproducing.rebuilding import verify
from wheelyard.workers.reproducing.untrusted import flags_to_rebuild
from wheelyard.workers.requirements.provisions import Provisions
from wheelyard.workers.sources.fetching import Fetched
from wheelyard.workers.sources.project_files import read_build_system
from wheelyard.workers.steps.building import Builder, Built
from wheelyard.workers.steps.preparing import prepare_tree
from wheelyard.workers.steps.testing import Tester
from wheelyard.workers.toolchain import choose_toolchain
from wheelyard.workers.workshop import Workshop
from wheelyard.workers.workspace import Workspace

T = TypeVar("T")

_NEVER_ACCEPTED = {"driver-bundled"}
_NETWORK_PAUSE_SECONDS = 2
_WATCH_SECONDS = 0.25


@dataclass(frozen=True)
class Request:
    address: Address
    ref: str | None
    target: Target
    # Names this attempt's containers and its work folder.
    owner: str
    recipe: Recipe | None = None
    # Where the recipe's file is, for the patches that lie beside it.
    recipe_folder: Path | None = None
    release_pattern: str = "*"
    transport: Transport | None = None
    as_it_stands: bool = False
    reuse: bool = True
    refresh: bool = False
    verify: bool = False
    # Asked before verifying. It may raise, if that is for another worker, and otherwise names the others' machines.
    before_verifying: Callable[[], set[str]] | None = None
    # Given the verdict and the wheels' hashes, it raises if they are not to be published.
    check_verdict: Callable[[Verdict, set[str]], None] | None = None
    share: Share | None = None
    # May raise, if this worker is not the one for it.
    check_plan: Callable[[Plan], None] | None = None


def run_build(
    request: Request, workshop: Workshop, recorder: Recorder, progress: Progress, deliver: Callable[[Delivery], None]
) -> None:
    with workspace_for(workshop, request.owner, recorder, progress, request.transport, request.share) as space:
        _Run(request, workshop, space, recorder).run(deliver)


@contextmanager
def workspace_for(
    workshop: Workshop,
    owner: str,
    recorder: Recorder,
    progress: Progress,
    transport: Transport | None = None,
    share: Share | None = None,
) -> Iterator[Workspace]:
    settings = workshop.settings
    try:
        with (
            running_build(settings.data, settings.cache),
            scratch_folder(settings.data / "work", f"{owner}.") as root,
            _time_and_disk_limits(space := Workspace(workshop, root, owner, progress, transport, share)),
        ):
            yield space
    finally:
        recorder.skip_the_rest()


class _Run:
    def __init__(self, request: Request, workshop: Workshop, space: Workspace, recorder: Recorder) -> None:
        self._request = request
        self._workshop = workshop
        self._space = space
        self._recorder = recorder
        self._say = recorder.say

    def run(self, deliver: Callable[[Delivery], None]) -> None:
        step = self._recorder.step
        with step(StepName.FETCH):
            self._fetch()
        with step(StepName.LOCK):
            lock = self._lock()
            if kept := self._workshop.kept.of(lock) if self._request.reuse else None:
                self._say("This lock was built before, so its wheel is reused")
                self._recorder.note(reused=True)
                self._recorder.skip(StepName.BUILD, StepName.REPAIR)
        kept = kept or self._build(lock)
        try:
            with step(StepName.INSPECT):
                self._judge(inspect(kept.survey, lock))
            passed = self._test(lock, kept)
        except BuildFailedError as error:
            if lock.recipe.network and self._recorder.steps[StepName.TEST].first_line is None:
                self._workshop.kept.forget(lock)  # what the network gave may be right the next time
            deliver(self._delivery(lock, kept, None, error))
            raise
        if self._request.verify:
            self._verify(lock, kept, lambda error: deliver(self._delivery(lock, kept, passed, error)))
        with step(StepName.PUBLISH):
            self._space.progress.check()
            deliver(self._delivery(lock, kept, passed, None))

    def _fetch(self) -> None:
        request, sources = self._request, self._space.sources
        self._fetched_at = datetime.now(UTC)
        fetched = sources.pin(request.address, request.ref, as_it_stands=request.as_it_stands)
        self._announce(fetched)
        self._reach = fetched.reach
        self._channel = fetched.ref.channel(request.release_pattern)
        self._tree = self._space.new_folder("source")
        sources.lay_out(fetched.source, self._tree)
        self._subject = plan_build(
            request.recipe, request.recipe_folder, fetched, self._tree, request.target, self._recorder
        )
        plan = self._subject.plan
        self._recorder.note(variant=plan.variant, hermetic=plan.hermetic)
        if request.check_plan:
            request.check_plan(plan)
        if not (plan.downloads or plan.patches):
            read_build_system(self._tree, plan)  # now, before any image is assembled

    def _announce(self, fetched: Fetched) -> None:
        source = fetched.source
        if isinstance(source, GitSource):
            self._recorder.note(commit=source.commit, commit_subject=self._space.sources.subject_of(source))
            if self._request.ref is None:
                self._recorder.note(ref=fetched.ref.name)
            self._say(f"{source.url}: {fetched.ref.kind} {fetched.ref.name} is at {source.commit[:12]}")
        else:
            self._say(f"{source.url}: {source.kind} {source.sha256[:12]}")

    def _lock(self) -> Lock:
        space, plan, refresh = self._space, self._subject.plan, self._request.refresh
        target, sandbox = replace(self._request.target, variant=plan.variant), space.sandbox
        self._say(f"Sandbox: {sandbox.name}" + (f". {sandbox.notice}" if sandbox.notice else ""))
        if not plan.hermetic:
            inputs = [*["what it downloads"] * plan.network, *[f"the packages of {plan.image}"] * bool(plan.image)]
            message = f"This build is not hermetic: the lock does not record {' or '.join(inputs)}."
            self._judge([Finding.warning("not-hermetic", message)])
        toolchain = choose_toolchain(space, target, plan, refresh=refresh)
        space.prepare(toolchain.image)
        space.fit_jobs(plan)
        self._recorder.note(image=toolchain.image.tag)

        prepare_tree(space, toolchain.image, self._subject, self._tree)
        self._subject = subject = with_requirement_files(self._subject, self._tree)
        self._system = read_build_system(self._tree, plan)
        self._builder = Builder(space, toolchain)
        self._provisions = Provisions(space, self._builder, self._reach, refresh=refresh)
        lock = Lock(
            revision=REVISION,
            source=subject.source,
            release=self._channel == RELEASE,
            python=target.python,
            variant=target.variant,
            platform=target.platform,
            recipe=subject.plan,
            architectures=plan.gpu_architectures,
            toolchain=toolchain.image.layers,
            own_image=toolchain.image.base,
            requirements=self._despite_the_network(lambda _: self._provisions.for_building(subject, self._system)),
        )
        self._recorder.note(lock_digest=lock.digest)
        self._say(f"Image: {toolchain.image.tag}")
        self._say("Build requirements: " + (", ".join(f"{p.name} {p.version}" for p in lock.requirements) or "none"))
        self._say(f"Lock: {lock.digest}")
        return lock

    def _build(self, lock: Lock) -> Kept:
        def attempt(again: bool) -> Built:
            # make carries on where it stopped; a script cannot be trusted to.
            if again and (lock.recipe.cmake is None or lock.recipe.before_build):
                remove_tree(self._tree)
                self._tree = self._space.new_folder("source")
                self._space.sources.lay_out(lock.source, self._tree)
                prepare_tree(self._space, self._builder.toolchain.image, self._subject, self._tree)
            return self._builder.build(self._tree, self._subject, self._system, environment)

        with self._recorder.step(StepName.BUILD):
            environment = self._provisions.environment(lock.requirements)
            built = self._despite_the_network(attempt)
            if not built.native:
                self._say("The wheel holds no binary, so it needs no repair")
                self._recorder.skip(StepName.REPAIR)
                return self._finish(lock, built)
        with self._recorder.step(StepName.REPAIR):
            return self._finish(lock, built)

    def _despite_the_network(self, attempt: Callable[[bool], T]) -> T:
        for earlier in range(self._workshop.settings.most_attempts - 1):
            try:
                return attempt(earlier > 0)
            except NetworkFaultError as error:
                self._say(f"{error.message} Trying again")
                self._space.progress.sleep(_NETWORK_PAUSE_SECONDS * 4**earlier)
        return attempt(self._workshop.settings.most_attempts > 1)

    def _finish(self, lock: Lock, built: Built) -> Kept:
        files, survey = self._builder.finish(built, lock.build_tag)
        origin = Origin(jobs=self._space.jobs, machine=machine_id(), processors=whole_machine().cores)
        kept = self._workshop.kept.keep(lock, files, survey, self._space.sources.copied, origin)
        # If another build of this lock finished first, its wheels are the ones that this name stands for.
        return (self._workshop.kept.of(lock) or kept) if self._request.reuse else kept

    def _judge(self, findings: Iterable[Finding]) -> None:
        accepted, errors = set(self._subject.plan.accept) - _NEVER_ACCEPTED, []
        for finding in findings:
            self._recorder.report(Finding.info(finding.code, finding.message) if finding.code in accepted else finding)
            if finding.severity is Severity.ERROR and finding.code not in accepted:
                errors.append(finding)
        if errors:
            code = errors[0].code
            way_out = "" if code in _NEVER_ACCEPTED else f' If this is wanted, add accept = ["{code}"] to the recipe.'
            raise BuildFailedError(code, errors[0].message, f"The wheel was not published.{way_out}")

    def _test(self, lock: Lock, kept: Kept) -> PassedTest:
        tester = Tester(self._space, self._provisions, self._subject, self._builder.instructions(self._subject))
        passed = self._workshop.kept.passed(lock, kept, on_gpu=tester.on_gpu) if self._request.reuse else None
        if passed:
            self._recorder.skip(StepName.TEST)
        else:
            with self._recorder.step(StepName.TEST):
                files = {wheel.filename: self._workshop.artifacts.path(wheel.sha256) for wheel in kept.wheels}
                needs = [name for wheel in kept.survey.wheels for name in left_out(wheel, lock.recipe)]
                passed = tester.run(lock, files, needs)
                self._workshop.kept.record_pass(lock, kept, passed)
        if lock.recipe.cuda and not (passed.on_gpu and passed.test.command):
            why = "the recipe has no test command" if passed.on_gpu else "this worker has none"
            self._judge([Finding.info("not-run-on-gpu", f"The wheel was imported, not run on a GPU: {why}.")])
        return passed

    def _verify(self, lock: Lock, kept: Kept, reject: Callable[[BuildFailedError], None]) -> None:
        request = self._request
        self._space.other_machines = request.before_verifying() if request.before_verifying else set()
        with self._recorder.step(StepName.VERIFY):
            wheels = {each: self._workshop.artifacts.path(each.sha256) for each in kept.wheels}
            remove_tree(self._tree)
            found = verify(self._space, lock, wheels, kept.origin, self._reach, self._subject.reach)
            found.record(self._recorder)
            try:
                if request.check_verdict:
                    request.check_verdict(found.verdict, {wheel.sha256 for wheel in wheels})
            except BuildFailedError as error:
                reject(error)
                raise

    def _delivery(self, lock: Lock, kept: Kept, passed: PassedTest | None, error: WheelyardError | None) -> Delivery:
        needs = {
            wheel.filename: WheelNeeds(left_out(wheel, lock.recipe), wheel.architectures)
            for wheel in kept.survey.wheels
        }
        lock_file = LockFile(digest=lock.digest, wheels=kept.wheels, inputs=lock, tested=passed).render()
        rejection = error.message if error else None
        inputs = sorted(self._space.sources.copied)

        def describe(wheel: Artifact) -> tuple[bytes, bytes]:
            survey = next(each for each in kept.survey.wheels if each.filename == wheel.filename)
            builder = self._workshop.settings.own_url
            return make_statement(wheel, lock, builder, self._request.owner), make_sbom(wheel, survey)

        place = (self._channel, self._fetched_at, lock.variant)
        return Delivery(kept.wheels, lock_file, *place, needs, rejection, inputs, describe, flags_to_rebuild(lock))


@contextmanager
def _time_and_disk_limits(space: Workspace) -> Iterator[None]:
    late, over = timed_out(space.settings.timeout_seconds), threading.Event()

    def watch() -> None:
        while not (fault := late if time.monotonic() > space.deadline else disk_trouble(space.settings)):
            if over.wait(_WATCH_SECONDS):
                return
        space.progress.stop(fault)

    threading.Thread(target=watch, name="limits", daemon=True).start()
    try:
        yield
    finally:
        over.set()
