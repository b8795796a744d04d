"""Pull requests, as their forge last reported them."""

from datetime import datetime

from sqlalchemy import JSON, UniqueConstraint
from sqlmodel import Field, SQLModel


class PullRow(SQLModel, table=True):
    __tablename__ = "pull_request"
    __table_args__ = (UniqueConstraint("project_id", "number"),)

    id: int = Field(default=None, primary_key=True)
    project_id: int = Field(foreign_key="project.id")
    number: int
    forge: str
    # The repository's path on the forge.
    repository: str
    title: str
    author: str
    url: str | None = None
    branch: str
    from_fork: bool
    is_open: bool
    # The forge's time of the newest event, by which a late delivery is recognised.
    changed_at: datetime
    commit: str
    # The last few commits that this one replaced.
    earlier_commits: list[str] = Field(default_factory=list, sa_type=JSON)
    # These three are about `commit`, and are cleared when it changes.
    approved_by: str | None = None
    first_build: int | None = None
    # A digest of the status that was last given to the outbox.
    reported: str | None = None
    # When its index is emptied. None while it is open, and after that was done.
    index_expires_at: datetime | None = Field(default=None, index=True)
