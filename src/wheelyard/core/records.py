"""A build as the API and the command line report it."""

from collections import Counter
from collections.abc import Sequence
from datetime import datetime
from enum import StrEnum, auto
from typing import Any, Self

from pydantic import BaseModel, ByteSize, Field

from wheelyard.core.tags import is_sdist
from wheelyard.core.timings import Timings


class Status(StrEnum):
    QUEUED = auto()
    RUNNING = auto()
    SUCCEEDED = auto()
    FAILED = auto()  # the project's fault
    ERRORED = auto()  # the service's fault
    CANCELLED = auto()
    SKIPPED = auto()  # its combination of CUDA and frameworks cannot work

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
    PREFLIGHT = auto()
    LOCK = auto()
    BUILD = auto()
    REPAIR = auto()
    INSPECT = auto()
    TEST = auto()
    VERIFY = auto()
    PUBLISH = auto()


class Verdict(StrEnum):
    UNVERIFIED = auto()
    REPRODUCIBLE = auto()
    DIFFERS = auto()


class Task(StrEnum):
    """What a worker does. `verify` and `bundle` work on an earlier build."""

    BUILD = auto()
    PREFLIGHT = auto()
    VERIFY = auto()
    BUNDLE = auto()
    WHEELHOUSE = auto()  # resolves a wheelhouse's requirements, and tests the set once it is complete
    PACKAGE = auto()  # builds one package of a wheelhouse


class ReleaseStatus(StrEnum):
    BUILDING = auto()
    INCOMPLETE = auto()  # a build did not pass, and can be retried
    AWAITING_APPROVAL = auto()
    PUBLISHED = auto()
    DROPPED = auto()  # it is never published

    @property
    def is_open(self) -> bool:
        return self not in (ReleaseStatus.PUBLISHED, ReleaseStatus.DROPPED)

    @property
    def words(self) -> str:
        return self.replace("_", " ")


class ReleaseState(BaseModel, frozen=True):
    id: int = Field(description="The id of its first build.")
    status: ReleaseStatus
    reason: str | None = Field(default=None, description="Why it is incomplete, or was dropped.")


class FollowUp(BaseModel, frozen=True):
    id: int
    task: Task
    status: Status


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
    id: int | None = None
    filename: str
    sha256: str
    size: int
    url: str
    lock_url: str
    provenance_url: str | None = None
    sbom_url: str | None = None
    install_command: str
    rebuild_command: str | None = None
    unlisted_reason: str | None = None
    held: bool = Field(default=False, description="Its release is not published, so only its build shows it.")
    yanked: str | None = Field(default=None, description="Why it was yanked; null if it was not.")
    rejected: bool = Field(default=False, description="It failed its inspection or its test.")
    expired: bool = Field(default=False, description="Retention has removed the file.")
    needs: list[str] = Field(default=[], description="Libraries that were left out, which the user must have.")
    architectures: list[str] = Field(default=[], description="The GPU architectures that it has code for.")
    against: list[str] = Field(default=[], description="The frameworks that it is compiled against.")


def wheels_and_sdist(files: Sequence[Wheel]) -> dict[str, Any]:
    """Return the two fields of a Build that has these files."""
    sdist = next((file for file in files if is_sdist(file.filename)), None)
    return {"wheels": [file for file in files if file is not sdist], "sdist": sdist}


class Severity(StrEnum):
    ERROR = auto()  # fails the build
    WARNING = auto()
    INFO = auto()


class Finding(BaseModel, frozen=True):
    code: str
    severity: Severity
    message: str

    @classmethod
    def error(cls, code: str, message: str) -> Self:
        return cls(code=code, severity=Severity.ERROR, message=message)

    @classmethod
    def warning(cls, code: str, message: str) -> Self:
        return cls(code=code, severity=Severity.WARNING, message=message)

    @classmethod
    def info(cls, code: str, message: str) -> Self:
        return cls(code=code, severity=Severity.INFO, message=message)


class Difference(BaseModel, frozen=True):
    path: str
    cause: str
    place: str = ""
    first: str = ""
    second: str = ""
    fix: str = ""


class Diagnosis(BaseModel, frozen=True):
    cause: str
    subject: str | None
    line: int | None
    fix: str
    error: str | None = Field(default=None, description="The first real error, as the log has it.")
    recipe: str | None = Field(default=None, description="TOML to add to the recipe, which should fix the error.")


class Addition(BaseModel, frozen=True):
    """A package that Wheelyard added to a build by itself."""

    name: str = Field(description="The conda-forge package, as a recipe's `packages` would name it.")
    why: str
    recipe: str | None = Field(
        default=None,
        exclude_if=lambda recipe: recipe is None,
        description="The TOML that adds it to a recipe. Absent if that is just its name in `packages`.",
    )


class DownloadKind(StrEnum):
    FILE = auto()
    GIT = auto()


class DownloadStatus(StrEnum):
    DOWNLOADING = auto()
    RECORDED = auto()
    REPLAYED = auto()  # from an earlier recording
    REFUSED = auto()
    FAILED = auto()


class Download(BaseModel, frozen=True):
    """An address that the build asked for while it ran."""

    url: str
    kind: DownloadKind = DownloadKind.FILE
    status: DownloadStatus
    size: int | None = Field(default=None, description="In bytes; null until it is known.")
    received: int = 0
    sha256: str | None = None
    commit: str | None = None
    error: str | None = Field(default=None, description="Why it was refused, or failed.")


class DownloadTotals(BaseModel, frozen=True):
    """How many of a build's downloads have each status."""

    downloading: int = 0
    recorded: int = 0
    replayed: int = 0
    refused: int = 0
    failed: int = 0
    size: int = Field(default=0, description="The bytes of those that were recorded or replayed.")

    @classmethod
    def of(cls, downloads: Sequence[Download]) -> Self | None:
        kept = (each for each in downloads if each.status in (DownloadStatus.RECORDED, DownloadStatus.REPLAYED))
        counts = Counter(each.status.value for each in downloads)
        return cls(**counts, size=sum(each.size or 0 for each in kept)) if downloads else None

    @property
    def counts(self) -> dict[DownloadStatus, int]:
        return {status: count for status in DownloadStatus if (count := getattr(self, status))}

    def __str__(self) -> str:
        counts = ", ".join(f"{count:,} {status}" for status, count in self.counts.items())
        size = ByteSize(self.size).human_readable(decimal=True, separator=" ")
        return f"{counts}; {size}" if self.size else counts


class CacheUse(BaseModel, frozen=True):
    hits: int = Field(ge=0)
    misses: int = Field(ge=0)

    def __str__(self) -> str:
        return f"{self.hits} of {self.hits + self.misses} files ({self.hits / max(self.hits + self.misses, 1):.0%})"


class KeptFile(BaseModel, frozen=True):
    name: str
    url: str


class CallStatus(StrEnum):
    WAITING = auto()
    SENT = auto()
    FAILED = auto()  # it is not tried again until someone asks


class Call(BaseModel, frozen=True):
    """A call to an outside service."""

    kind: str
    title: str
    status: CallStatus
    tries: int = 0
    error: str | None = Field(default=None, description="Why its last try failed.")
    next_try_at: datetime | None = None


class Build(BaseModel, frozen=True):
    id: int
    project: str
    ref: str | None
    commit: str | None = None
    commit_subject: str | None = None
    python: str
    variant: str
    cuda: str | None = Field(default=None, description="The CUDA version; null with GPU off.")
    against: list[str] = Field(default=[], description="The frameworks that it is compiled against.")
    platform: str
    attempt: int
    status: Status
    steps: list[Step]
    image: str | None = None
    lock_digest: str | None = None
    wheels: list[Wheel] = []
    with_sdist: bool = Field(default=False, description="The request asked for an sdist.")
    sdist: Wheel | None = Field(default=None, description="The sdist that its wheels were built from.")
    index_url: str | None = None
    reused: bool = False
    compiler_cache: CacheUse | None = Field(default=None, description="The compiler cache's hits and misses.")
    timings: Timings | None = Field(
        default=None,
        description="Where the build step's time went. Only `GET /builds/{id}` and the `end` event fill it.",
    )
    hermetic: bool = Field(default=True, description="False if the build had network access or a custom image.")
    verdict: Verdict = Verdict.UNVERIFIED
    differences: list[Difference] = []
    varied: list[str] = Field(default=[], description="The conditions that the verification varied.")
    not_varied: list[str] = []
    task: Task = Task.BUILD
    of_build: int | None = Field(default=None, description="The build that this verifies or bundles.")
    pull_request: int | None = Field(default=None, description="The number of the pull request that it builds.")
    from_fork: bool = Field(default=False, description="It gets no secret, and shares no cache with other builds.")
    wheelhouse: int | None = Field(default=None, description="The wheelhouse that it works for.")
    follow_ups: list[FollowUp] = Field(default=[], description="The latest task of each kind about this build.")
    bundle_url: str | None = None
    release: ReleaseState | None = Field(default=None, description="Set if its files are published with its request's.")
    calls: list[Call] = Field(default=[], description="Its calls to outside services, such as its notification.")
    added: list[Addition] = Field(default=[], description="The packages that Wheelyard added by itself.")
    downloads: list[Download] = Field(
        default=[], description="What the build asked to download. Only `GET /builds/{id}` and the `end` event fill it."
    )
    download_totals: DownloadTotals | None = Field(default=None, description="Null if it asked for no download.")
    refresh: bool = Field(default=False, description="It takes what its downloads' servers have now.")
    findings: list[Finding] = []
    diagnosis: Diagnosis | None = None
    files: list[KeptFile] = Field(default=[], description="A failed build's lock, and its CMake or Meson logs.")
    error: Problem | None = None
    requested_by: str | None = None
    priority: int = 0
    pinned: bool = Field(default=False, description="Retention never removes its wheels or its log.")
    worker: str | None = None
    matrix: int | None = Field(default=None, description="Shared by the builds of one request, if it made several.")
    waiting_reason: str | None = Field(default=None, description="Why a queued build has not started.")
    progress: float | None = Field(default=None, description="From 0 to 1, as make or ninja last reported it.")
    estimated_seconds: float | None = Field(default=None, description="How long similar builds have taken.")
    cancel_requested: bool = False
    created_at: datetime
    started_at: datetime | None = None
    finished_at: datetime | None = None

    @property
    def distributions(self) -> list[Wheel]:
        """Its wheels, and then its sdist."""
        return [*self.wheels, *filter(None, [self.sdist])]

    @property
    def other_findings(self) -> list[Finding]:
        """The findings that do not repeat the error, which quotes the first download that the build did not get."""
        said = self.error.message if self.error else ""
        return [
            each
            for each in self.findings
            if each.message != said and not (each.code == "not-downloaded" and each.message in said)
        ]

    @property
    def can_take_new_content(self) -> bool:
        """Whether a download has changed, and a build with `refresh` would get something that this one did not."""
        codes = (each.code for each in (*self.findings, self.error) if each)
        return self.status.ended and self.task is Task.BUILD and not self.refresh and "download-changed" in codes


class BuildList(BaseModel, frozen=True):
    builds: list[Build]
