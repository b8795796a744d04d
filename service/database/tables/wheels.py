"""Stored wheels, and those that an index offers."""

from datetime import datetime
from typing import Any

from sqlalchemy import JSON, BigInteger, Index, UniqueConstraint, text
from sqlmodel import Field, SQLModel

from wheelyard.core.tags import is_sdist
from wheelyard.service.database.tables.base import now

_STORED = text("removed_at IS NULL")


class WheelRow(SQLModel, table=True):
    """A wheel or an sdist that a build made. Its bytes, its metadata and its lock are in the artifact store."""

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
    # It waits for the rest of its release, or for approval. Until then only its build shows it.
    held: bool = False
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
    def is_sdist(self) -> bool:
        return is_sdist(self.filename)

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
