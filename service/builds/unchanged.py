"""Skips a scheduled build whose lock has not changed."""

from sqlmodel import col, select

from wheelyard.core.errors import SkippedError
from wheelyard.core.records import Status, Task
from wheelyard.service.builds.claims import Claim
from wheelyard.service.builds.follow_ups import wheels_of
from wheelyard.service.database.tables import BuildRow

# The `requested_by` of a scheduled build. It has a space, so no token can have this name.
SCHEDULE = "the schedule"

_ALIKE = ("project_id", "ref", "python", "variant", "platform")


def skip_if_unchanged(claim: Claim, digest: str, channel: str) -> None:
    """Raise if the last good build of this ref and target had this lock, and its wheels are stored and not held."""
    with claim.service.db.reading() as session:
        build = session.get_one(BuildRow, claim.build.id)
        query = select(BuildRow).where(*(getattr(BuildRow, name) == getattr(build, name) for name in _ALIKE))
        query = query.where(BuildRow.task == Task.BUILD, BuildRow.status == Status.SUCCEEDED)
        last = session.exec(query.where(BuildRow.channel == channel).order_by(col(BuildRow.id).desc()).limit(1)).first()
        if (
            last
            and last.lock_digest == digest
            and not any(each.removed_at or each.held for each in wheels_of(session, last))
        ):
            raise SkippedError(
                "unchanged",
                f"The lock is the same as that of build {last.id}, so nothing was compiled or published.",
                f"Use the wheels of build {last.id}. To take new requirements or downloads, build with --refresh.",
            )
