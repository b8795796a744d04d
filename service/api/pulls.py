"""A project's pull requests."""

from typing import Annotated

from fastapi import APIRouter, Query
from pydantic import BaseModel, Field

from wheelyard.core.limits import LARGEST_ID
from wheelyard.core.pull_records import PullRequestDetails, PullRequestPage
from wheelyard.service.access.principals import Role
from wheelyard.service.access.project_lookup import find_project
from wheelyard.service.access.rules import Builder, Reader
from wheelyard.service.api.dependencies import BaseUrl, ServiceDep
from wheelyard.service.pulls import following, views

router = APIRouter(prefix="/api/v1/projects/{name}/pulls", tags=["Projects"])

Before = Annotated[int | None, Query(ge=1, le=LARGEST_ID, description="The previous page's `next_before`.")]


class PullApproval(BaseModel, extra="forbid", str_strip_whitespace=True):
    commit: str = Field(description="The full hash of the commit that you reviewed.")


@router.get("")
def list_pull_requests(
    name: str, who: Reader, service: ServiceDep, before: Before = None, limit: Annotated[int, Query(ge=1, le=200)] = 50
) -> PullRequestPage:
    """List pull requests, the newest first."""
    with service.db.reading() as session:
        return views.list_pulls(session, find_project(session, who, name), before, limit)


@router.get("/{number}")
def get_pull_request(name: str, number: int, who: Reader, service: ServiceDep, base_url: BaseUrl) -> PullRequestDetails:
    with service.db.reading() as session:
        return views.describe_pull(session, views.find_pull(session, who, name, number), base_url)


@router.post("/{number}/approve", status_code=202)
def approve_pull_request(
    name: str, number: int, approval: PullApproval, who: Builder, service: ServiceDep, base_url: BaseUrl
) -> PullRequestDetails:
    """Build a fork's commit. If the pull request has moved on to another, the answer is 409."""
    with service.db.writing() as session:
        pull = views.find_pull(session, who, name, number, Role.BUILD)
        queued = following.approve(session, who, pull, approval.commit)
        described = views.describe_pull(session, pull, base_url)
    service.broker.wake(len(queued))
    return described
