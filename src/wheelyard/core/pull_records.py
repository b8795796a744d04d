"""A pull request as the API and the command line report it."""

from datetime import datetime
from enum import StrEnum, auto

from pydantic import BaseModel, Field

from wheelyard.core.records import Build, Call


class CommitState(StrEnum):
    WAITING = auto()  # for approval
    BUILDING = auto()
    SUCCEEDED = auto()
    FAILED = auto()
    ERRORED = auto()
    CANCELLED = auto()


class PullRequest(BaseModel, frozen=True):
    project: str
    number: int
    title: str
    author: str
    url: str | None = Field(description="Its page on the forge.")
    commit: str
    from_fork: bool
    is_open: bool
    approved_by: str | None = None
    state: CommitState = Field(description="Of its commit. `waiting` means that it waits for approval.")
    summary: str = Field(description="The text of its commit status.")
    changed_at: datetime
    index_expires_at: datetime | None = None


class PullRequestDetails(PullRequest, frozen=True):
    builds: list[Build] = Field(description="The builds of its commit.")
    index_urls: list[str] = Field(description="Its indexes that have a wheel, one for each variant.")
    install_commands: list[str]
    status_call: Call | None = Field(description="The call that gives the forge its commit status.")


class PullRequestPage(BaseModel, frozen=True):
    pull_requests: list[PullRequest]
    next_before: int | None
