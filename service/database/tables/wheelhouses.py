"""Wheelhouses, their plans and the builds of their packages."""

from datetime import datetime
from typing import Any

from sqlalchemy import JSON, Index, String
from sqlmodel import Field, SQLModel

from wheelyard.core.records import Status
from wheelyard.core.targets import Target
from wheelyard.service.database.encryption.columns import JSONWithUrls
from wheelyard.service.database.tables.base import now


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
    files: dict[str, str] = Field(sa_type=JSONWithUrls)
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
    facts: dict[str, Any] = Field(sa_type=JSONWithUrls)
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
    packages: list[dict[str, Any]] = Field(sa_type=JSONWithUrls)
    # The fields that change in a package when it has been built.
    outcome: dict[str, Any] | None = Field(default=None, sa_type=JSON)
