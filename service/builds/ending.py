"""Records the end of a build. Every build ends through `end_build`."""

from sqlmodel import Session

from wheelyard.core.errors import WheelyardError
from wheelyard.core.records import Status
from wheelyard.core.settings import Settings
from wheelyard.service.builds.downloads import end_downloads
from wheelyard.service.builds.follow_ups import follow_up
from wheelyard.service.builds.notices import add_notice
from wheelyard.service.builds.pull_statuses import report_change
from wheelyard.service.builds.wheelhouse_order import advance_wheelhouses
from wheelyard.service.database.tables import BuildRow, now
from wheelyard.service.releases.settling import advance_releases


def end_build(session: Session, settings: Settings, build: BuildRow, error: WheelyardError | None) -> None:
    build.status = error.outcome if error else Status.SUCCEEDED
    build.error = error.problem.model_dump() if error else None
    plain = error.plain_diagnosis if error else None
    build.diagnosis = (build.diagnosis or plain.model_dump()) if plain else None
    build.finished_at, build.lease_expires_at, build.progress = now(), None, None
    end_downloads(session, build)
    # In the same transaction, so that a crash can lose neither the verification task nor the notification.
    follow_up(session, build)
    advance_wheelhouses(session, build)
    advance_releases(session, build)
    report_change(session, build)
    add_notice(session, settings, build)
