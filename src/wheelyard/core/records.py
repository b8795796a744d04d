"""A build as the API and the command line report it."""

from datetime import datetime
from enum import StrEnum, auto

from pydantic import BaseModel


class Status(StrEnum):
    QUEUED = auto()
    RUNNING = auto()
    SUCCEEDED = auto()
    FAILED = auto()  # the project's fault
    ERRORED = auto()  # ours
    CANCELLED = auto()

    @property
    def ended(self) -> bool:
        return self not in (Status.QUEUED, Status.RUNNING)


class StepStatus(StrEnum):
    PENDING = auto()
    RUNNING = auto()
    SUCCEEDED = auto()
    FAILED = auto()
    ERRORED = auto()
    CANCELLED = auto()
    SKIPPED = auto()


class StepName(StrEnum):
    """The steps, in the order they run."""

    FETCH = auto()
    LOCK = auto()
    BUILD = auto()
    REPAIR = auto()
    TEST = auto()
    PUBLISH = auto()


class Verdict(StrEnum):
    UNVERIFIED = auto()
    REPRODUCIBLE = auto()
    DIFFERS = auto()


class Problem(BaseModel, frozen=True):
    code: str
    message: str
    hint: str


class Step(BaseModel, frozen=True):
    name: StepName
    status: StepStatus = StepStatus.PENDING
    seconds: float | None = None
    started_at: datetime | None = None
    first_line: int | None = None
    last_line: int | None = None


class Wheel(BaseModel, frozen=True):
    filename: str
    sha256: str
    size: int
    url: str
    lock_url: str
    install_command: str
    unlisted_reason: str | None = None


class Finding(BaseModel, frozen=True):
    code: str
    severity: str
    message: str


class Difference(BaseModel, frozen=True):
    path: str
    cause: str


class Diagnosis(BaseModel, frozen=True):
    cause: str
    subject: str | None
    line: int | None
    fix: str


class Build(BaseModel, frozen=True):
    id: int
    project: str
    ref: str | None
    commit: str | None = None
    python: str
    variant: str
    platform: str
    attempt: int
    status: Status
    steps: list[Step]
    image: str | None = None
    lock_digest: str | None = None
    wheels: list[Wheel] = []
    index_url: str | None = None
    reused: bool = False
    verdict: Verdict = Verdict.UNVERIFIED
    differences: list[Difference] = []
    findings: list[Finding] = []
    diagnosis: Diagnosis | None = None
    error: Problem | None = None
    created_at: datetime
    started_at: datetime | None = None
    finished_at: datetime | None = None


class BuildList(BaseModel, frozen=True):
    builds: list[Build]
