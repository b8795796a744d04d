"""Registered projects, and the distribution names that they own."""

from datetime import datetime

from sqlalchemy import JSON
from sqlmodel import Field, SQLModel

from wheelyard.core.targets import DEFAULT_PYTHON, LINUX
from wheelyard.service.database.encryption.columns import EncryptedJSON, EncryptedString, TextWithUrls
from wheelyard.service.database.tables.base import now

# The project of every wheelhouse's builds. It is not a valid name, so no request can find or add it.
WHEELHOUSES = "(wheelhouses)"


class ProjectRow(SQLModel, table=True):
    __tablename__ = "project"

    id: int = Field(default=None, primary_key=True)
    name: str = Field(unique=True)
    source: str
    recipe: str | None = Field(default=None, sa_type=TextWithUrls)
    release_pattern: str = "*"
    # The default matrix, and the globs of the branches and tags whose pushes queue it.
    pythons: list[str] = Field(default_factory=lambda: [DEFAULT_PYTHON], sa_type=JSON)
    gpu: list[bool] = Field(default_factory=lambda: [False], sa_type=JSON)
    platforms: list[str] = Field(default_factory=lambda: [LINUX], sa_type=JSON)
    push_branches: list[str] = Field(default_factory=list, sa_type=JSON)
    push_tags: list[str] = Field(default_factory=list, sa_type=JSON)
    # Whether the builds of a pushed tag make an sdist.
    sdist: bool = False
    schedule: str | None = None
    public_badge: bool = False
    pull_requests: bool = False
    verify: str = "releases"
    require_reproducible: bool = False
    # For `cpu` and `gpu`: the bytes per job with which a build succeeded after running out of memory.
    learned_memory: dict[str, int] | None = Field(default=None, sa_type=JSON)
    # These secrets are encrypted and not hashed, because the service must use them. No response includes them.
    notify_url: str | None = Field(default=None, sa_type=EncryptedString)
    notify_secret: str | None = Field(default=None, sa_type=EncryptedString)
    webhook_secret: str | None = Field(default=None, sa_type=EncryptedString)
    forge_token: str | None = Field(default=None, sa_type=EncryptedString)
    credential: dict[str, str] | None = Field(default=None, sa_type=EncryptedJSON)
    # When a release's files are published: `each`, `whole` or `approved`.
    releases: str = "each"
    upload_url: str | None = None
    upload_token: str | None = Field(default=None, sa_type=EncryptedString)
    upload_username: str | None = None
    upload_index_url: str | None = None
    upload_variants: list[str] = Field(default_factory=list, sa_type=JSON)
    auto_upload: bool = False
    # When a worker last took one of its builds.
    last_turn_at: datetime | None = None
    created_at: datetime = Field(default_factory=now)
    removed_at: datetime | None = None


def cache_scope(project_id: int, name: str) -> str:
    """Names the project's compiler caches, recorded downloads and remembered fixes. An id is never used again."""
    return f"project {project_id} {name}"


class DistributionRow(SQLModel, table=True):
    """A distribution name belongs to the first project that publishes it."""

    __tablename__ = "distribution"

    name: str = Field(primary_key=True)
    project_id: int = Field(foreign_key="project.id", index=True)
