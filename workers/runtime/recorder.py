"""Records one attempt: its log, the status of its steps, and the fields of its Build."""

import itertools
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import TypedDict, Unpack

from wheelyard.core.errors import as_wheelyard_error
from wheelyard.core.records import (
    Addition,
    CacheUse,
    Diagnosis,
    Difference,
    Download,
    Finding,
    Step,
    StepName,
    StepStatus,
    Verdict,
)
from wheelyard.core.timings import Timings
from wheelyard.workers.runtime.lines import as_lines
from wheelyard.workers.runtime.log_cap import LogCap


class Facts(TypedDict, total=False):
    ref: str | None
    commit: str | None
    commit_subject: str
    progress: float | None
    image: str
    lock_digest: str
    reused: bool
    variant: str
    hermetic: bool
    added: list[Addition]
    downloads: list[Download]
    findings: list[dict[str, str]]
    verdict: Verdict
    differences: list[Difference]
    varied: list[str]
    not_varied: list[str]
    bundle_sha256: str
    diagnosis: Diagnosis
    compiler_cache: CacheUse
    timings: Timings | None


class Recorder(ABC):
    def __init__(self, lines_before: int = 0, cap: LogCap | None = None) -> None:
        self._cap = cap
        self.steps = {name: Step(name=name) for name in StepName}
        self._findings: list[Finding] = []
        self._lasting: list[Finding] = []
        self._line_count = lines_before
        self._writing = threading.RLock()
        self.error_line: int | None = None

    @property
    def next_line(self) -> int:
        return self._line_count + 1

    def lines_of(self, step: Step) -> Iterable[str]:
        self.release_held_lines()
        return self._read(step.first_line or self.next_line, step.last_line or self._line_count)

    @abstractmethod
    def keep_files(self, files: Mapping[str, str]) -> None: ...

    @abstractmethod
    def _read(self, first: int, last: int) -> Iterable[str]: ...

    @abstractmethod
    def note(self, **facts: Unpack[Facts]) -> None: ...

    @abstractmethod
    def _write(self, lines: list[str]) -> None: ...

    @abstractmethod
    def _step_changed(self, step: Step) -> None: ...

    def say(self, text: str) -> None:
        lines = as_lines(text)
        with self._writing:
            self._count_and_write(self._cap.admit(lines) if self._cap else lines)

    def _count_and_write(self, lines: list[str]) -> None:
        if lines:
            self._line_count += len(lines)
            self._write(lines)

    def release_held_lines(self) -> None:
        with self._writing:
            self._count_and_write(self._cap.release() if self._cap else [])

    def report(self, finding: Finding) -> None:
        if finding not in self._findings:
            self._findings.append(finding)
            self.say(f"{finding.severity} [{finding.code}]: {finding.message}")
            self.note(findings=[found.model_dump(mode="json") for found in self._findings])

    def report_lasting(self, finding: Finding) -> None:
        """Report a finding that no restart withdraws."""
        self._lasting.append(finding)
        self.report(finding)

    @property
    def findings(self) -> tuple[Finding, ...]:
        return tuple(self._findings)

    def go_back(self, first: StepName, findings: Iterable[Finding]) -> None:
        """Make the steps from `first` on pending again, and withdraw all but these findings."""
        self._findings = list(dict.fromkeys([*self._lasting, *findings]))
        self.note(findings=[found.model_dump(mode="json") for found in self._findings], reused=False, timings=None)
        for name in itertools.dropwhile(lambda name: name is not first, StepName):
            self._set(Step(name=name))

    @contextmanager
    def step(self, name: StepName) -> Iterator[None]:
        self.release_held_lines()
        started, first_line = time.monotonic(), self._line_count + 1
        step = Step(name=name, status=StepStatus.RUNNING, started_at=datetime.now(UTC), first_line=first_line)
        self._set(step)
        with self._writing:
            self._count_and_write([f"==> {name}"])
        status = StepStatus.SUCCEEDED
        try:
            yield
        except Exception as exception:
            error = as_wheelyard_error(exception)
            status = StepStatus(error.outcome)
            self.release_held_lines()
            self.error_line = self.next_line
            self.say(f"{status if status is StepStatus.SKIPPED else 'error'}: {error.message}\n{error.hint}")
            raise
        finally:
            self.release_held_lines()
            seconds = round(time.monotonic() - started, 2)
            self._set(step.model_copy(update={"status": status, "seconds": seconds, "last_line": self._line_count}))

    def skip(self, *names: StepName) -> None:
        for name in names:
            self._set(Step(name=name, status=StepStatus.SKIPPED))

    def skip_the_rest(self) -> None:
        self.skip(*(name for name, step in self.steps.items() if step.status is StepStatus.PENDING))

    def _set(self, step: Step) -> None:
        self.steps[step.name] = step
        self._step_changed(step)
