"""Sums up the builds of a pull request's commit as one commit status, and has the outbox send it."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta

from sqlmodel import Session, col, select

from wheelyard.core.files import digest_of
from wheelyard.core.pull_records import CommitState
from wheelyard.core.records import Status
from wheelyard.core.settings import Settings
from wheelyard.service.builds.address import service_url
from wheelyard.service.database.tables import BuildRow, ProjectRow, PullRow, now
from wheelyard.service.forges.repositories import Forge
from wheelyard.service.forges.statuses import CommitStatus, set_status
from wheelyard.service.outbox.calls import add_call
from wheelyard.service.outbox.kinds import CallError, DueCall, Kind


@dataclass(frozen=True)
class Outcome:
    state: CommitState
    summary: str
    # The build that failed, which the status links to.
    culprit: BuildRow | None = None


def look_up_pull(session: Session, project_id: int, number: int) -> PullRow | None:
    return session.exec(select(PullRow).where(PullRow.project_id == project_id, PullRow.number == number)).first()


def builds_of(session: Session, pull: PullRow) -> list[BuildRow]:
    """Return the builds of its present commit."""
    if pull.first_build is None:
        return []
    matrix = session.exec(select(BuildRow).where(BuildRow.matrix == pull.first_build).order_by(col(BuildRow.id)))
    return list(matrix) or [session.get_one(BuildRow, pull.first_build)]


def outcome_of(pull: PullRow, builds: Sequence[BuildRow]) -> Outcome:
    if not builds:
        if pull.is_open:
            return Outcome(CommitState.WAITING, "This commit is from a fork, and waits for a maintainer's approval.")
        return Outcome(CommitState.CANCELLED, "The pull request was closed before this commit was built.")
    for status in (Status.FAILED, Status.ERRORED):
        if culprit := next((build for build in builds if build.status == status), None):
            return Outcome(CommitState(status), _cause_of(culprit), culprit)
    if not all(Status(build.status).ended for build in builds):
        return Outcome(CommitState.BUILDING, "Building the wheels.")
    if any(build.status == Status.CANCELLED for build in builds):
        return Outcome(CommitState.CANCELLED, "The build was cancelled.")
    if passed := sum(build.status == Status.SUCCEEDED for build in builds):
        return Outcome(CommitState.SUCCEEDED, f"{passed} build{'s' * (passed > 1)} passed.")
    return Outcome(CommitState.ERRORED, f"Every build was skipped. {_cause_of(builds[0])}", builds[0])


def _cause_of(build: BuildRow) -> str:
    found = build.diagnosis or {}
    cause = found.get("error") or (build.error or {}).get("message", "")
    if found.get("subject"):  # first, since the forge shows only the start
        cause = f"{found['cause'].replace('-', ' ')}: {found['subject']}. {cause}"
    return f"Python {build.python} {build.platform} {build.variant}: {cause}"


def report_change(session: Session, build: BuildRow) -> None:
    """Update the status of the build's pull request, if it has one. Call it when a build ends or is queued again."""
    if pull := look_up_pull(session, build.project_id, build.pull_request) if build.pull_request else None:
        report(session, pull)
        if not pull.is_open:  # the build may fill an index that was already emptied
            pull.index_expires_at = pull.index_expires_at or now() + timedelta(days=1)


def expire_later(pull: PullRow, settings: Settings) -> None:
    pull.index_expires_at = now() + timedelta(days=settings.pull_index_days)


def report(session: Session, pull: PullRow, outcome: Outcome | None = None) -> None:
    """Send the status of its present commit, unless the forge has been given just that."""
    project, builds = session.get_one(ProjectRow, pull.project_id), builds_of(session, pull)
    outcome, forge = outcome or outcome_of(pull, builds), Forge(pull.forge)
    if not project.forge_token or pull.reported == (told := digest_of([outcome.state, outcome.summary])):
        return
    pull.reported = told
    status = CommitStatus(
        **pull.model_dump(include={"forge", "repository", "commit"}),
        # A fork's branch can have the name of one of the project's.
        ref=forge.pull_ref(pull.number) if pull.from_fork else pull.branch,
        context=f"wheelyard/{project.name}",
        state=outcome.state,
        description=outcome.summary,
        page=f"/builds/{outcome.culprit.id}" if outcome.culprit else f"/projects/{project.name}/pulls/{pull.number}",
    )
    shown_on = outcome.culprit or next(iter(builds), project)
    payload = status.model_dump(mode="json")
    add_call(session, COMMIT_STATUS, shown_on, key=status_key(pull), title="Commit status", payload=payload)


def status_key(pull: PullRow) -> str:
    return f"{pull.project_id} {pull.number} {pull.commit}"


def _send(call: DueCall) -> None:
    if not (token := call.project.forge_token):
        raise CallError("The project no longer has a `forge_token`.", final=True)
    with call.service.db.reading() as session:
        site_url = service_url(session, call.service.settings)
    set_status(
        call.client,
        CommitStatus(**call.payload),
        source=call.project.source,
        token=token,
        site_url=site_url,
        forge_urls=call.service.settings.forge_urls,
    )


# A status that never arrives can block a merge, so it is tried for about a day.
COMMIT_STATUS = Kind("commit-status", _send, most_tries=30)
