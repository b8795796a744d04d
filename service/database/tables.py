"""The tables that Wheelyard writes. A change here needs a migration in `alembic/versions`."""

import secrets
from dataclasses import asdict
from datetime import UTC, datetime
from typing import Any

from sqlalchemy import JSON, BigInteger, Index, String, Text, UniqueConstraint, text
from sqlmodel import Field, Session, SQLModel

from wheelyard.core.records import Status, Task, Verdict
from wheelyard.core.targets import DEFAULT_PYTHON, LINUX, Target

# Named constraints can be dropped and changed by later migrations.
SQLModel.metadata.naming_convention = {
    "ix": "ix_%(table_name)s_%(column_0_N_name)s",
    "uq": "uq_%(table_name)s_%(column_0_N_name)s",
    "fk": "fk_%(table_name)s_%(column_0_name)s",
    "pk": "pk_%(table_name)s",
}

# The project of every wheelhouse's builds. It is not a valid name, so no request can find or add it.
WHEELHOUSES = "(wheelhouses)"

_STORED = text("removed_at IS NULL")


def now() -> datetime:
    return datetime.now(UTC)


class ProjectRow(SQLModel, table=True):
    __tablename__ = "project"

    id: int = Field(default=None, primary_key=True)
    name: str = Field(unique=True)
    source: str
    recipe: str | None = Field(default=None, sa_type=Text)
    release_pattern: str = "*"
    # The default matrix, and the globs of the branches and tags whose pushes queue it.
    pythons: list[str] = Field(default_factory=lambda: [DEFAULT_PYTHON], sa_type=JSON)
    gpu: list[bool] = Field(default_factory=lambda: [False], sa_type=JSON)
    platforms: list[str] = Field(default_factory=lambda: [LINUX], sa_type=JSON)
    push_branches: list[str] = Field(default_factory=list, sa_type=JSON)
    push_tags: list[str] = Field(default_factory=list, sa_type=JSON)
    public_badge: bool = False
    verify: str = "releases"
    require_reproducible: bool = False
    # For `cpu` and `gpu`: the bytes per job with which a build succeeded after running out of memory.
    learned_memory: dict[str, int] | None = Field(default=None, sa_type=JSON)
    notify_url: str | None = None
    # These three secrets are stored unhashed, because the service must use them. No response includes them.
    notify_secret: str | None = None
    webhook_secret: str | None = None
    credential: dict[str, str] | None = Field(default=None, sa_type=JSON)
    # When a worker last took one of its builds.
    last_turn_at: datetime | None = None
    created_at: datetime = Field(default_factory=now)


class DistributionRow(SQLModel, table=True):
    """A distribution name belongs to the first project that publishes it."""

    __tablename__ = "distribution"

    name: str = Field(primary_key=True)
    project_id: int = Field(foreign_key="project.id", index=True)


class BuildRow(SQLModel, table=True):
    __tablename__ = "build"
    __table_args__ = (
        *(Index(None, name, "id") for name in ("status", "project_id")),
        # Each filter of the list of builds finds its page without reading the builds in between.
        Index(None, "task", "id"),
        *(Index(None, "task", name, "id") for name in ("status", "project_id", "python", "ref", "variant")),
        *(Index(None, "task", "project_id", name, "id") for name in ("status", "ref")),
        Index(None, "task", "project_id", "finished_at"),
        Index("ix_build_alike", "task", "project_id", "status", "variant", "platform", "reused", "id"),
        Index(None, "of_build", "task", "id"),
        Index(None, "wheelhouse", "task", "id"),
        {"sqlite_autoincrement": True},
    )

    id: int = Field(default=None, primary_key=True)
    project_id: int = Field(foreign_key="project.id")
    ref: str | None = None
    # `refs/heads/` or `refs/tags/`, if the request named one: a branch and a tag can share a name.
    ref_namespace: str | None = None
    # The commit that the request named, or that its matrix found first. Every attempt builds it, wherever `ref` is.
    wanted_commit: str | None = None
    python: str
    variant: str
    platform: str
    named_cuda: str | None = None
    against: list[str] = Field(default_factory=list, sa_type=JSON)
    requested_by: str | None = None
    # The id of the first build of a request that made several.
    matrix: int | None = Field(default=None, index=True)
    # The GridRequest, until a worker has read the source's [matrix] and this row has a cell in the resulting grid.
    open_grid: dict[str, Any] | None = Field(default=None, sa_type=JSON)
    status: str = Field(default=Status.QUEUED, sa_type=String)
    priority: int = 0
    needs: dict[str, Any] = Field(default_factory=dict, sa_type=JSON)
    pinned: bool = False
    task: str = Field(default=Task.BUILD, sa_type=String)
    of_build: int | None = None
    # The wheelhouse that it plans, or the first of those that need its package.
    wheelhouse: int | None = None
    # The request's `verify`. None means that the project's setting applies.
    verify: bool | None = None
    refresh: bool = False
    # For a verification: the worker and machine that compiled the wheel, and since when it has waited for another.
    built_on: dict[str, str] | None = Field(default=None, sa_type=JSON)

    # Incremented by every claim. Each write checks it, so a worker that lost its lease can change nothing.
    attempt: int = 0
    # Attempts lost to a dead worker or a service error. A retry by hand resets it.
    lost_attempts: int = 0
    worker: str | None = None
    lease_expires_at: datetime | None = None
    cancel_requested: bool = False
    # The lock's family and digest, set when compiling starts. Other builds of that lock wait for this one.
    building: str | None = None
    waits_for: int | None = None

    commit: str | None = None
    commit_subject: str | None = None
    progress: float | None = None
    image: str | None = None
    lock_digest: str | None = None
    channel: str | None = None
    reused: bool = False
    hermetic: bool = True
    compiler_cache: dict[str, int] | None = Field(default=None, sa_type=JSON)
    added: list[dict[str, str]] = Field(default_factory=list, sa_type=JSON)
    download_totals: dict[str, int] | None = Field(default=None, sa_type=JSON)
    findings: list[dict[str, str]] = Field(default_factory=list, sa_type=JSON)
    error: dict[str, Any] | None = Field(default=None, sa_type=JSON)
    verdict: str = Field(default=Verdict.UNVERIFIED, sa_type=String)
    differences: list[dict[str, str]] = Field(default_factory=list, sa_type=JSON)
    varied: list[str] = Field(default_factory=list, sa_type=JSON)
    not_varied: list[str] = Field(default_factory=list, sa_type=JSON)
    bundle_sha256: str | None = None
    diagnosis: dict[str, Any] | None = Field(default=None, sa_type=JSON)
    files: list[str] = Field(default_factory=list, sa_type=JSON)
    log_lines: int = 0
    log_size: int = Field(default=0, sa_type=BigInteger)

    created_at: datetime = Field(default_factory=now)
    started_at: datetime | None = None
    finished_at: datetime | None = None

    @property
    def target(self) -> Target:
        return Target(self.python, self.variant, self.platform, self.named_cuda, tuple(self.against))


def columns_of(target: Target) -> dict[str, Any]:
    return asdict(target) | {"against": list(target.against)}


class StepRow(SQLModel, table=True):
    __tablename__ = "step"

    build_id: int = Field(foreign_key="build.id", primary_key=True)
    attempt: int = Field(primary_key=True)
    name: str = Field(primary_key=True)
    status: str
    seconds: float | None = None
    started_at: datetime | None = None
    first_line: int | None = None
    last_line: int | None = None
    # The Steps of this name that ran before the attempt restarted, oldest first. Only the log's folds use them.
    earlier_runs: list[dict[str, Any]] = Field(default_factory=list, sa_type=JSON)


class LogChunkRow(SQLModel, table=True):
    """Consecutive lines of a build's log. Line numbers start at 1 and continue across attempts."""

    __tablename__ = "log_chunk"

    build_id: int = Field(foreign_key="build.id", primary_key=True)
    last_line: int = Field(primary_key=True)
    first_line: int
    text: str = Field(sa_type=Text)


class KeptFileRow(SQLModel, table=True):
    """A file that a build's last attempt kept for debugging its failure. Retention removes it with the log."""

    __tablename__ = "kept_file"

    build_id: int = Field(foreign_key="build.id", primary_key=True)
    name: str = Field(primary_key=True)
    text: str = Field(sa_type=Text)


class DownloadRow(SQLModel, table=True):
    """An address that a build's last attempt asked for. Retention removes it with the log."""

    __tablename__ = "download"
    __table_args__ = (Index(None, "build_id", "status", "position"),)

    build_id: int = Field(foreign_key="build.id", primary_key=True)
    position: int = Field(primary_key=True)
    status: str
    # The Download. JSON can hold whatever a build or a server sent, such as a NUL or a size beyond 64 bits.
    facts: dict[str, Any] = Field(sa_type=JSON)


class WheelRow(SQLModel, table=True):
    """A wheel that a build made. Its bytes, its METADATA and its lock are in the artifact store."""

    __tablename__ = "wheel"
    __table_args__ = (
        Index(None, "filename", "channel", "variant"),
        *(
            Index(None, *names, "rejected", "id", sqlite_where=_STORED, postgresql_where=_STORED)
            for names in ((), ("distribution",), ("channel",), ("distribution", "channel"))
        ),
        # A partial index: SQLite would scan a full one to list the wheels that are not removed.
        Index(None, "removed_at", sqlite_where=text("removed_at IS NOT NULL")),
    )

    id: int = Field(default=None, primary_key=True)
    build_id: int = Field(foreign_key="build.id", index=True)
    attempt: int
    filename: str
    sha256: str = Field(index=True)
    size: int = Field(sa_type=BigInteger)
    metadata_sha256: str
    lock_sha256: str
    provenance_sha256: str | None = None
    sbom_sha256: str | None = None
    distribution: str
    version: str
    requires_python: str | None = None
    channel: str
    variant: str
    against: list[str] = Field(default_factory=list, sa_type=JSON)
    # Why the wheel was not added to the index. None if it was added, even if a later wheel replaced it.
    unlisted_reason: str | None = None
    # The wheel failed inspection or testing. Its distribution name may belong to another project.
    rejected: bool = False
    needs: list[str] = Field(default_factory=list, sa_type=JSON)
    architectures: list[str] = Field(default_factory=list, sa_type=JSON)
    yanked: str | None = None
    rebuild_flags: list[str] = Field(default_factory=list, sa_type=JSON)
    # Set if the wheel's lock has also produced different bytes: the lock's digest and the verdict. It survives retries.
    differed: dict[str, Any] | None = Field(default=None, sa_type=JSON)
    # The hashes of the stored copies of local sources that its lock refers to.
    inputs: list[str] = Field(default_factory=list, sa_type=JSON)
    created_at: datetime = Field(default_factory=now)
    removed_at: datetime | None = None

    @property
    def files(self) -> list[str]:
        return [*filter(None, self.companions.values()), *self.inputs]

    @property
    def companions(self) -> dict[str, str | None]:
        """The hashes of the wheel and its companion files, by URL suffix. The wheel itself comes first."""
        return {
            "": self.sha256,
            ".metadata": self.metadata_sha256,
            ".lock.json": self.lock_sha256,
            ".intoto.json": self.provenance_sha256,
            ".cdx.json": self.sbom_sha256,
        }


class ListingRow(SQLModel, table=True):
    """A file that an index offers now."""

    __tablename__ = "listing"
    __table_args__ = (
        UniqueConstraint("channel", "variant", "distribution", "filename"),
        Index(None, "filename", "channel", "variant"),
        Index(None, "distribution", "channel", "wheel_id"),
    )

    wheel_id: int = Field(foreign_key="wheel.id", primary_key=True)
    channel: str
    variant: str
    distribution: str
    filename: str
    # The requested Python and platform, and when the ref was fetched. These decide which later wheel replaces this one.
    target: str
    fetched_at: datetime


class WheelhouseRow(SQLModel, table=True):
    __tablename__ = "wheelhouse"
    __table_args__ = (Index(None, "status", "id"), {"sqlite_autoincrement": True})

    id: int = Field(default=None, primary_key=True)
    file: str
    python: str
    platform: str
    from_source: list[str] = Field(default_factory=list, sa_type=JSON)
    requested_by: str | None = None
    status: str = Field(default=Status.QUEUED, sa_type=String)
    pinned: bool = False
    # The build that is to plan it now. Any other that still runs can change nothing.
    planner: int | None = None
    rounds: int = 0
    findings: list[dict[str, str]] = Field(default_factory=list, sa_type=JSON)
    error: dict[str, Any] | None = Field(default=None, sa_type=JSON)
    created_at: datetime = Field(default_factory=now)
    finished_at: datetime | None = None

    @property
    def target(self) -> Target:
        return Target(self.python, platform=self.platform)


class UploadRow(SQLModel, table=True):
    """The files that a wheelhouse was asked for with. They may hold credentials, so no response includes them."""

    __tablename__ = "wheelhouse_upload"

    wheelhouse_id: int = Field(default=None, foreign_key="wheelhouse.id", primary_key=True)
    files: dict[str, str] = Field(sa_type=JSON)
    extras: list[str] = Field(sa_type=JSON)
    groups: list[str] = Field(sa_type=JSON)


class PackageRow(SQLModel, table=True):
    """One package of a wheelhouse's latest plan."""

    __tablename__ = "wheelhouse_package"
    __table_args__ = (Index(None, "wheelhouse_id", "name"), Index(None, "wheelhouse_id", "sha256"))

    wheelhouse_id: int = Field(foreign_key="wheelhouse.id", primary_key=True)
    position: int = Field(primary_key=True)
    name: str
    # The PlannedPackage.
    facts: dict[str, Any] = Field(sa_type=JSON)
    # The build that it is waiting for.
    awaits: int | None = Field(default=None, index=True)
    # The hashes of the stored files that it needs: its source until it is built, then its wheel and its lock.
    files: list[str] = Field(default_factory=list, sa_type=JSON)
    # These are set once the wheelhouse offers its wheel.
    sha256: str | None = Field(default=None, index=True)
    metadata_sha256: str | None = None
    requires_python: str | None = None


class PackageJobRow(SQLModel, table=True):
    """What the build of a package is to do. Wheelhouses that need the same `job_key` at once share it."""

    __tablename__ = "wheelhouse_job"

    build_id: int = Field(foreign_key="build.id", primary_key=True)
    job_key: str = Field(index=True)
    # The PlannedPackage and then its tools, as they were when it was queued. Emptied when the build ends.
    packages: list[dict[str, Any]] = Field(sa_type=JSON)
    # The fields that change in a package when it has been built.
    outcome: dict[str, Any] | None = Field(default=None, sa_type=JSON)


class TokenRow(SQLModel, table=True):
    __tablename__ = "token"

    id: int = Field(default=None, primary_key=True)
    name: str = Field(unique=True)
    sha256: str = Field(unique=True)
    role: str
    # None stands for every project.
    project_ids: list[int] | None = Field(default=None, sa_type=JSON)
    expires_at: datetime | None = None
    revoked_at: datetime | None = None
    created_at: datetime = Field(default_factory=now)


class SignInRow(SQLModel, table=True):
    """A dashboard session, or a one-time link that starts one. It is valid only while its token is."""

    __tablename__ = "sign_in"

    sha256: str = Field(primary_key=True)
    token_sha256: str
    is_link: bool
    expires_at: datetime


class ReplyRow(SQLModel, table=True):
    """The stored response to a request that had an Idempotency-Key."""

    __tablename__ = "reply"

    key: str = Field(primary_key=True)
    request_digest: str
    body: str = Field(sa_type=Text)
    created_at: datetime = Field(default_factory=now, index=True)


class WorkerRow(SQLModel, table=True):
    __tablename__ = "worker"

    name: str = Field(primary_key=True)
    sandbox: str
    slots: int
    machine: str = ""
    cores: int
    memory: int = Field(default=0, sa_type=BigInteger)
    slot_cores: int = 1
    slot_memory: int = Field(default=0, sa_type=BigInteger)
    disk_free: int = Field(sa_type=BigInteger)
    disk_size: int = Field(sa_type=BigInteger)
    gpu: bool = False
    draining: bool = False
    trouble: str | None = None
    seen_at: datetime

    @property
    def takes_builds(self) -> bool:
        return not self.draining and self.trouble is None


class SigningKeyRow(SQLModel, table=True):
    __tablename__ = "signing_key"

    id: int = Field(default=None, primary_key=True)
    private_key: str


class FactRow(SQLModel, table=True):
    """A named value that all machines must agree on, even if they share no folder."""

    __tablename__ = "fact"

    name: str = Field(primary_key=True)
    value: str

    @classmethod
    def made_once(cls, session: Session, name: str) -> str:
        """Return the random id with this name, creating it on first use."""
        session.add(fact := session.get(cls, name) or cls(name=name, value=secrets.token_hex(8)))
        return fact.value


class NoticeRow(SQLModel, table=True):
    """A notification of a finished build that has not yet been delivered to the project's `notify_url`."""

    __tablename__ = "notice"

    id: str = Field(primary_key=True)
    project_id: int = Field(foreign_key="project.id")
    body: str = Field(sa_type=Text)
    tries: int = 0
    due_at: datetime = Field(default_factory=now)
