"""Builds, and the steps, logs and downloads of each."""

from dataclasses import asdict
from datetime import datetime
from typing import Any

from sqlalchemy import JSON, BigInteger, Index, String, Text
from sqlmodel import Field, SQLModel

from wheelyard.core.records import Status, Task, Verdict
from wheelyard.core.targets import Target
from wheelyard.service.database.tables.base import now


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
    pull_request: int | None = None
    # Set from a pull request's event, or by the worker if no branch or tag leads to the commit.
    from_fork: bool = False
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
    with_sdist: bool = False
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
    timings: dict[str, Any] | None = Field(default=None, sa_type=JSON)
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
