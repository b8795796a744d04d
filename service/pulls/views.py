"""Finds and lists pull requests, and converts their rows to the API's models."""

import shlex
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from sqlmodel import Session, col, select

from wheelyard.core.channels import index_path, pull_ref
from wheelyard.core.errors import NotFoundError
from wheelyard.core.limits import LARGEST_ID
from wheelyard.core.pull_records import PullRequest, PullRequestDetails, PullRequestPage
from wheelyard.service.access.principals import Principal, Role
from wheelyard.service.access.project_lookup import find_project
from wheelyard.service.builds import pull_statuses as statuses
from wheelyard.service.builds.views import describe_builds
from wheelyard.service.database.tables import BuildRow, ListingRow, ProjectRow, PullRow, WheelRow
from wheelyard.service.outbox.calls import call_with_key


def find_pull(session: Session, who: Principal, name: str, number: int, role: Role = Role.READ) -> PullRow:
    project = find_project(session, who, name, role)
    if pull := statuses.look_up_pull(session, project.id, number) if 0 < number <= LARGEST_ID else None:
        return pull
    hint = "Turn on its `pull_requests`, and have the forge's webhook send pull request events."
    raise NotFoundError("unknown-pull-request", f"The project {project.name!r} has no pull request {number}.", hint)


def list_pulls(session: Session, project: ProjectRow, before: int | None, limit: int) -> PullRequestPage:
    query = select(PullRow).where(PullRow.project_id == project.id).order_by(col(PullRow.number).desc())
    rows = session.exec((query.where(PullRow.number < before) if before else query).limit(limit + 1)).all()
    firsts = {row.first_build for row in rows if row.first_build}
    builds: defaultdict[int | None, list[BuildRow]] = defaultdict(list)
    wanted = select(BuildRow).where(col(BuildRow.id).in_(firsts) | col(BuildRow.matrix).in_(firsts))
    for build in sorted(session.exec(wanted), key=lambda build: build.id):
        builds[build.matrix or build.id].append(build)
    pulls = [PullRequest(**_facts(project, row, builds[row.first_build])) for row in rows[:limit]]
    return PullRequestPage(pull_requests=pulls, next_before=pulls[-1].number if len(rows) > limit else None)


def describe_pull(session: Session, pull: PullRow, base_url: str) -> PullRequestDetails:
    project, builds = session.get_one(ProjectRow, pull.project_id), statuses.builds_of(session, pull)
    channel = channel_of(project, pull)
    listed = select(WheelRow).join(ListingRow).where(ListingRow.channel == channel).order_by(col(WheelRow.id))
    # Of each distribution, the version that was published last.
    wheels = {(wheel.variant, wheel.distribution): wheel for wheel in session.exec(listed)}.values()
    indexes = {wheel.variant: base_url + index_path(channel, wheel.variant) for wheel in wheels}
    return PullRequestDetails(
        **_facts(project, pull, builds),
        builds=describe_builds(session, builds, base_url),
        index_urls=list(indexes.values()),
        install_commands=[_install_command(indexes[wheel.variant], wheel) for wheel in wheels],
        status_call=call_with_key(session, statuses.COMMIT_STATUS, statuses.status_key(pull)),
    )


def channel_of(project: ProjectRow, pull: PullRow) -> str:
    return pull_ref(project.name, pull.number).channel(project.release_pattern)


def _install_command(index_url: str, wheel: WheelRow) -> str:
    """Without the flag, pip would keep an installed release, or earlier commit, of the same version."""
    release = f"{wheel.distribution}=={wheel.version}"
    return shlex.join(["pip", "install", "--force-reinstall", "--index-url", index_url, release])


def _facts(project: ProjectRow, pull: PullRow, builds: Sequence[BuildRow]) -> dict[str, Any]:
    outcome = statuses.outcome_of(pull, builds)
    summed_up = {"project": project.name, "url": pull.url or None, "state": outcome.state, "summary": outcome.summary}
    return pull.model_dump() | summed_up
