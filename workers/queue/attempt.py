"""Runs one claimed build, streaming its log and steps into the database."""

import logging
import threading
import time
from typing import Unpack

from sqlalchemy.exc import SQLAlchemyError

from wheelyard.core.addresses import parse_source
from wheelyard.core.errors import CancelledError, ServiceError, WheelyardError, as_wheelyard_error
from wheelyard.core.progress import Progress
from wheelyard.core.records import Step
from wheelyard.core.targets import Target
from wheelyard.service.artifacts import Delivery
from wheelyard.service.builds.claims import Claim, LeaseLostError
from wheelyard.service.builds.logs import CHUNK_CHARACTERS, append_lines
from wheelyard.service.channels import index_path
from wheelyard.service.database.tables import StepRow
from wheelyard.service.index.publishing import publish
from wheelyard.service.recipes.reading import parse_recipe
from wheelyard.service.remotes import Transport
from wheelyard.workers.lines import progress_in
from wheelyard.workers.pipeline import Request, run_build
from wheelyard.workers.recorder import Facts, Recorder
from wheelyard.workers.workshop import Workshop

_FLUSH_SECONDS = 0.25
_FLUSH_CHARACTERS = 8 * CHUNK_CHARACTERS
_log = logging.getLogger(__name__)


class WorkerStoppingError(ServiceError):
    def __init__(self) -> None:
        super().__init__("worker-stopping", "The worker was told to stop.", "The build starts again by itself.")


class _StoredRecorder(Recorder):
    """Collects lines, steps and facts, and stores them together in batches."""

    def __init__(self, claim: Claim) -> None:
        super().__init__(claim.build.log_lines)
        self._claim = claim
        self._lines: list[str] = []
        self._characters = 0
        self._changed: dict[str, Step] = {}
        self._facts = Facts()

    @property
    def has_news(self) -> bool:
        return bool(self._lines or self._changed or self._facts)

    def note(self, **facts: Unpack[Facts]) -> None:
        with self._writing:
            self._facts.update(facts)

    def flush(self) -> None:
        """If the database fails, nothing is dropped: the next flush has it all."""
        with self._writing:
            with self._claim.writing() as (session, build):
                append_lines(session, build, self._lines)
                for step in self._changed.values():
                    session.merge(StepRow(build_id=build.id, attempt=build.attempt, **step.model_dump()))
                build.sqlmodel_update(dict(self._facts))
            self._lines, self._characters, self._changed, self._facts = [], 0, {}, Facts()

    def _write(self, lines: list[str]) -> None:
        self._lines += lines
        if "[" in lines[-1][:8] and (progress := progress_in(lines[-1])) is not None:
            self._facts["progress"] = progress
        self._characters += sum(map(len, lines)) + len(lines)
        if self._characters > _FLUSH_CHARACTERS:
            self.flush()  # in the writer's own thread, so that a flood waits for the database

    def _step_changed(self, step: Step) -> None:
        with self._writing:
            self._changed[step.name] = step
            self._facts["progress"] = None


class Attempt:
    def __init__(self, claim: Claim, workshop: Workshop) -> None:
        self._claim = claim
        self._workshop = workshop
        self._recorder = _StoredRecorder(claim)
        self.progress = Progress(self._recorder.say)
        self._over = threading.Event()

    def run(self) -> None:
        heartbeat = threading.Thread(target=self._beat, name=f"heartbeat-{self._claim.owner}", daemon=True)
        heartbeat.start()
        try:
            error = self._build()
        finally:
            self._over.set()
            heartbeat.join()
        try:
            self._recorder.flush()
            if isinstance(error, WorkerStoppingError):
                self._claim.hand_back()
            else:
                self._claim.finish(error)
        except LeaseLostError as lost:
            error = lost
        _log.info("Build %d: %s", self._claim.build.id, error.message if error else "succeeded")

    def _build(self) -> WheelyardError | None:
        build, project = self._claim.build, self._claim.project
        try:
            self._recorder.say(f"Attempt {build.attempt}, on {build.worker}")
            request = Request(
                address=parse_source(project.source),
                ref=build.ref and (build.ref_namespace or "") + build.ref,
                target=Target(build.python, build.variant, build.platform),
                owner=self._claim.owner,
                recipe=parse_recipe(project.recipe) if project.recipe else None,
                release_pattern=project.release_pattern,
                transport=Transport.of_project(self._workshop.settings, project.source, project.credential),
            )
            run_build(request, self._workshop, self._recorder, self.progress, self._publish)
        except Exception as error:
            if not isinstance(error, WheelyardError):
                _log.exception("Build %d hit an unforeseen error", build.id)
            return as_wheelyard_error(error)
        return None

    def _publish(self, delivery: Delivery) -> None:
        for wheel in publish(self._claim, self._workshop.artifacts, delivery):
            if wheel.rejected:
                self._recorder.say(f"{wheel.filename} can be downloaded from this build, and is on no index")
            elif wheel.unlisted_reason:
                self._recorder.say(f"{wheel.filename} is kept outside the index. {wheel.unlisted_reason}")
            else:
                self._recorder.say(f"Published {wheel.filename} to {index_path(wheel.channel, wheel.variant)}")

    def _beat(self) -> None:
        """Stores what is new, keeps the lease, and stops the build if it was cancelled or is no longer ours."""
        renewed = time.monotonic()
        while not self._over.wait(_FLUSH_SECONDS):
            try:
                if self._recorder.has_news or time.monotonic() - renewed > self._workshop.settings.lease_seconds / 4:
                    self._recorder.flush()
                    renewed = time.monotonic()
                if self._claim.cancel_requested():
                    self.progress.stop(CancelledError())
            except LeaseLostError as error:
                self.progress.stop(error)
                return
            except SQLAlchemyError as error:
                _log.warning("Build %d could not write to the database: %s", self._claim.build.id, error)
