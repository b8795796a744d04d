"""Has a build wait for the build of another project whose wheel it requires."""

from fnmatch import fnmatchcase

from sqlmodel import Session, col, select

from wheelyard.core.addresses import IndexRelease, SdistUrl, parse_project_source
from wheelyard.core.channels import RELEASE, RefKind
from wheelyard.core.records import Status, Task
from wheelyard.core.targets import LINUX
from wheelyard.service.builds.claims import Claim
from wheelyard.service.builds.scheduling import Needs
from wheelyard.service.database.tables import BuildRow, ProjectRow

# From this attempt on, a build takes the wheels that there are. So a busy project cannot hold it up for ever.
_MOST_ATTEMPTS = 20


def wait_for_project(claim: Claim, project_id: int, channel: str, variants: list[str]) -> int | None:
    """Return the id of the project's build that should end first, or None. The caller must then hand the build back.

    The queue holds a build back only for a running one. For a queued one, handing back gives its project the turn.
    """
    if project_id == claim.project.id or claim.build.attempt >= _MOST_ATTEMPTS or claim.build.task != Task.BUILD:
        return None
    with claim.writing() as (session, build):
        project = session.get_one(ProjectRow, project_id)
        unfinished = select(BuildRow).where(
            BuildRow.task == Task.BUILD,
            BuildRow.project_id == project_id,
            col(BuildRow.status).in_((Status.RUNNING, Status.QUEUED)),
            BuildRow.python == build.python,
            # Build requirements run natively, whatever platform the wheel is for.
            col(BuildRow.platform).in_((build.platform, LINUX)),
            col(BuildRow.variant).in_(variants),
        )
        for other in session.exec(unfinished.order_by(col(BuildRow.id))).all():
            first = _first_in_line(session, other, build) if _may_publish_to(session, project, other, channel) else None
            if first and (first.status == Status.RUNNING or _could_start_instead(first, claim)):
                build.waits_for = first.id
                return other.id
    return None


def _first_in_line(session: Session, other: BuildRow, build: BuildRow) -> BuildRow | None:
    """Return the build that `other` itself waits for in the end, or None if they would wait for each other."""
    seen = {build.id}
    while other.id not in seen:
        seen.add(other.id)
        ahead = session.get(BuildRow, other.waits_for) if other.status == Status.QUEUED and other.waits_for else None
        if ahead is None or ahead.status not in (Status.RUNNING, Status.QUEUED):
            return other
        other = ahead
    return None


def _could_start_instead(other: BuildRow, claim: Claim) -> bool:
    return other.priority >= claim.build.priority and not Needs(**other.needs).lacking_in(claim.worker)


def _may_publish_to(session: Session, project: ProjectRow, build: BuildRow, channel: str) -> bool:
    """A build's channel is known only once it is published, so this goes by its ref and that ref's earlier builds."""
    if isinstance(parse_project_source(project.source), IndexRelease | SdistUrl):
        return channel == RELEASE
    if channel != RELEASE:
        return build.ref is None or (channel == f"{RefKind.BRANCH}/{build.ref}" and build.ref_namespace != "refs/tags/")
    if build.ref is None or build.ref_namespace == "refs/heads/" or not fnmatchcase(build.ref, project.release_pattern):
        return False
    same_ref = (BuildRow.task == Task.BUILD, BuildRow.project_id == project.id, BuildRow.ref == build.ref)
    earlier = session.exec(select(BuildRow.channel).where(*same_ref, col(BuildRow.channel).is_not(None))).first()
    return earlier in (None, RELEASE)
