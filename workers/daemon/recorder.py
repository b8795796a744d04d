"""Streams an attempt's log, steps and fields into the database."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Unpack

from pydantic_core import to_jsonable_python
from sqlmodel import Session, col, delete, insert

from wheelyard.core.records import Download, Step
from wheelyard.core.settings import Settings
from wheelyard.service.builds.claims import Claim
from wheelyard.service.builds.downloads import store_downloads
from wheelyard.service.builds.logs import CHUNK_CHARACTERS, append_lines
from wheelyard.service.database.tables import BuildRow, StepRow
from wheelyard.workers.daemon.database_retries import retry_database
from wheelyard.workers.runtime.lines import progress_in
from wheelyard.workers.runtime.log_cap import LogCap
from wheelyard.workers.runtime.recorder import Facts, Recorder

_FLUSH_CHARACTERS = 32 * CHUNK_CHARACTERS
_LINES_WITH_PROGRESS = 20


class DatabaseRecorder(Recorder):
    """Collects lines, steps and facts, and stores them together in batches."""

    def __init__(self, claim: Claim, settings: Settings) -> None:
        super().__init__(claim.build.log_lines, LogCap(settings.log_limit))
        self._patience = settings.lease_seconds
        self._stored_lines = claim.build.log_lines
        self._claim = claim
        self._lines: list[str] = []
        self._characters = 0
        self._changed: dict[str, Step] = {}
        # Each run of a step, by its first line. A step runs again when the attempt restarts.
        self._runs: defaultdict[str, dict[int, Step]] = defaultdict(dict)
        self._facts = Facts()
        self._stored_downloads: list[Download] = []

    @property
    def has_unsaved_changes(self) -> bool:
        return bool(self._lines or self._changed or self._facts)

    def note(self, **facts: Unpack[Facts]) -> None:
        with self._writing:
            self._facts.update(facts)

    def flush(self) -> None:
        """Store what is new. If the database fails, it all stays for the next flush."""
        with self._writing:
            with self._claim.writing() as (session, build):
                # A commit that seemed to fail may have gone through.
                append_lines(session, build, self._lines[build.log_lines - self._stored_lines :])
                if self._changed:
                    self._store_steps(session, build)
                facts = self._facts.copy()
                if (downloads := facts.pop("downloads", None)) is not None:
                    # Empty until the commit is certain, so that a flush after a failure writes every row.
                    stored, self._stored_downloads = self._stored_downloads, []
                    store_downloads(session, build, downloads, stored)
                build.sqlmodel_update(to_jsonable_python(facts))
            self._stored_downloads = self._facts.get("downloads", self._stored_downloads)
            self._stored_lines += len(self._lines)
            self._lines, self._characters, self._changed, self._facts = [], 0, {}, Facts()

    def _store_steps(self, session: Session, build: BuildRow) -> None:
        own = delete(StepRow).where(col(StepRow.build_id) == build.id, col(StepRow.attempt) == build.attempt)
        session.exec(own.where(col(StepRow.name).in_(self._changed)))
        rows = []
        for step in self._changed.values():
            earlier = to_jsonable_python(
                [run for line, run in self._runs[step.name].items() if line != step.first_line]
            )
            rows.append(step.model_dump() | {"build_id": build.id, "attempt": build.attempt, "earlier_runs": earlier})
        session.connection().execute(insert(StepRow), rows)

    def keep_files(self, files: Mapping[str, str]) -> None:
        retry_database(lambda: self._claim.keep_files(files), self._patience)

    def _read(self, first: int, last: int) -> Iterator[str]:
        retry_database(self.flush, self._patience)
        while first <= last and (lines := retry_database(partial(self._claim.lines_after, first - 1), self._patience)):
            yield from lines[: last - first + 1]
            first += len(lines)

    def _write(self, lines: list[str]) -> None:
        self._lines += lines
        for line in lines[-_LINES_WITH_PROGRESS:]:
            if "[" in line[:8] and (progress := progress_in(line)) is not None:
                self._facts["progress"] = progress
        self._characters += sum(map(len, lines)) + len(lines)
        if self._characters > _FLUSH_CHARACTERS:
            retry_database(
                self.flush, self._patience
            )  # in the writer's own thread, so that a flood waits for the database

    def _step_changed(self, step: Step) -> None:
        with self._writing:
            self._changed[step.name] = step
            if step.first_line is not None:
                self._runs[step.name][step.first_line] = step
            self._facts["progress"] = None
