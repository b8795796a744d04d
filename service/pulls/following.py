"""Keeps a pull request's row and builds in step with its forge. Events can arrive late, twice and out of order."""

from sqlmodel import Session

from wheelyard.core.addresses import parse_commit
from wheelyard.core.errors import CancelledError, ConflictError
from wheelyard.core.grids import ALL_OPEN, Axes
from wheelyard.core.pull_records import CommitState
from wheelyard.core.records import Status
from wheelyard.core.settings import Settings
from wheelyard.service.access.principals import Principal
from wheelyard.service.builds import pull_statuses as statuses
from wheelyard.service.builds.ending import end_build
from wheelyard.service.builds.grids import queue_grid
from wheelyard.service.database.tables import BuildRow, ProjectRow, PullRow
from wheelyard.service.forges.pull_events import Action, PullEvent
from wheelyard.service.forges.repositories import Forge, is_source

_COMMITS_REMEMBERED = 20
_WAITS = "The commit is from a fork, and waits for approval."


def follow(session: Session, settings: Settings, project: ProjectRow, event: PullEvent) -> list[BuildRow] | str:
    """Return the builds that the event queued, or why it queued none."""
    if not project.pull_requests:
        return "The project's `pull_requests` is off."
    if not is_source(project.source, event.repository):
        return f"The pull request is in {event.repository}, which is not the project's source."
    pull = statuses.look_up_pull(session, project.id, event.number)
    if pull and _is_late(pull, event):
        return "A later event of this pull request has already arrived."
    facts = event.model_dump(exclude={"action", "commit", "from_fork"})
    facts["author"] = event.author or (pull.author if pull else "")
    was_open = bool(pull and pull.is_open)
    if pull is None:
        pull = PullRow(project_id=project.id, commit="", from_fork=event.from_fork, **facts)
        session.add(pull)
    pull.sqlmodel_update(facts)
    if not event.is_open:
        if was_open:
            _cancel(session, settings, pull, "The pull request was closed.")
            statuses.expire_later(pull, settings)
        pull.commit = pull.commit or event.commit
        return "The pull request is closed."
    pull.index_expires_at = None
    if event.commit not in ("", pull.commit):
        _replace_commit(session, settings, pull, event.commit)
        pull.from_fork |= event.from_fork
    elif was_open or not pull.commit:
        return "The pull request has no new commit."
    if pull.from_fork and not pull.approved_by:
        statuses.report(session, pull)
        return _WAITS
    return _queue(session, project, pull, f"{event.forge} pull request")


def approve(session: Session, who: Principal, pull: PullRow, commit: str) -> list[BuildRow]:
    """Build a fork's commit. The caller names it, so that a push since the review is not approved unseen."""
    if not pull.is_open:
        raise ConflictError("pull-closed", f"Pull request {pull.number} is closed.", "Reopen it on the forge first.")
    if pull.commit != (commit := parse_commit(commit)):  # a stranger can make two commits whose short hashes match
        raise ConflictError(
            "pull-moved-on",
            f"Pull request {pull.number} is at {pull.commit[:12]}, not at {commit[:12]}.",
            "Review its newest commit, and approve that one.",
        )
    if pull.first_build:
        return []
    pull.approved_by = who.name
    return _queue(session, session.get_one(ProjectRow, pull.project_id), pull, who.name)


def _is_late(pull: PullRow, event: PullEvent) -> bool:
    if event.changed_at != pull.changed_at:
        return event.changed_at < pull.changed_at
    # The forges' times are in whole seconds.
    reopens = event.is_open and not pull.is_open and event.action is not Action.REOPENED
    return event.action is Action.OPENED or reopens or (event.is_open and event.commit in pull.earlier_commits)


def _replace_commit(session: Session, settings: Settings, pull: PullRow, commit: str) -> None:
    if pull.commit:
        _cancel(session, settings, pull, f"The pull request has moved on to {commit[:12]}.")
        earlier = [each for each in (*pull.earlier_commits, pull.commit) if each != commit]
        pull.earlier_commits = earlier[-_COMMITS_REMEMBERED:]
    pull.commit, pull.approved_by, pull.first_build, pull.reported = commit, None, None, None


def _cancel(session: Session, settings: Settings, pull: PullRow, why: str) -> None:
    """Stop the builds of its commit, and leave no pending status on that."""
    builds = statuses.builds_of(session, pull)
    was_pending = statuses.outcome_of(pull, builds).state is CommitState.BUILDING or (pull.reported and not builds)
    for build in builds:
        if build.status == Status.QUEUED:
            end_build(session, settings, build, CancelledError(why))
        elif build.status == Status.RUNNING:
            build.cancel_requested = True
    if was_pending:
        statuses.report(session, pull, statuses.Outcome(CommitState.CANCELLED, why))


def _queue(session: Session, project: ProjectRow, pull: PullRow, requested_by: str | None) -> list[BuildRow]:
    shared = {"ref": Forge(pull.forge).pull_ref(pull.number), "commit": pull.commit, "wanted_commit": pull.commit}
    shared_too = {"pull_request": pull.number, "from_fork": pull.from_fork, "requested_by": requested_by}
    defaults = Axes.parse(gpu=project.gpu, platform=project.platforms)
    builds = queue_grid(session, project, shared | shared_too, ALL_OPEN, defaults)
    pull.first_build = builds[0].id
    statuses.report(session, pull)
    return builds
