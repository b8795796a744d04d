"""Runs the schedules of `pypi:NAME` projects: asks the index, and queues each release that is new."""

from collections.abc import Sequence
from datetime import timedelta

import anyio
from packaging.version import Version
from sqlmodel import Session, col

from wheelyard.core.downloads import trusted_certificates
from wheelyard.core.errors import WheelyardError
from wheelyard.core.index_releases import no_release, stable_versions
from wheelyard.core.limits import MOST_RELEASES_AT_ONCE
from wheelyard.core.settings import Settings
from wheelyard.service.api.index.upstream_client import UpstreamClient
from wheelyard.service.context import Service
from wheelyard.service.database.tables import ScheduleRow, now
from wheelyard.service.triggers.schedules import first_due, is_any_due, queue_run, record_failure

# If the process dies while it asks the index, another takes the run after this long.
_LEASE = timedelta(minutes=5)


def queue_new_releases(service: Service) -> None:
    following = col(ScheduleRow.follows).is_not(None)
    while is_any_due(service, following):
        with service.db.writing() as session:
            if (taken := first_due(session, following)) is None:
                return
            taken.due_at = now() + _LEASE
        answer: list[Version] | WheelyardError
        try:
            answer = anyio.run(_releases_of, service.settings, taken.follows or "")
        except WheelyardError as error:
            answer = error
        with service.db.writing() as session:
            row, queued = session.get(ScheduleRow, taken.project_id), 0
            if row is None or row.due_at != taken.due_at:
                continue  # the schedule was changed meanwhile, or another process has taken the run
            if isinstance(answer, WheelyardError):
                record_failure(session, row, answer)
            else:
                queued = _queue_unseen(session, row, answer)
        if queued:
            service.broker.wake(queued)


async def _releases_of(settings: Settings, name: str) -> list[Version]:
    client = UpstreamClient(settings, trusted_certificates(settings.ca_bundle))
    try:
        page = await client.page(name, {})
    finally:
        await client.close()
    sdists = (file for file in (page.files.values() if page else ()) if file.package_type == "sdist")
    if versions := stable_versions(file.version or "" for file in sdists if not file.is_yanked):
        return versions
    raise no_release(name)


def _queue_unseen(session: Session, row: ScheduleRow, releases: Sequence[Version]) -> int:
    """The first run builds only the newest release. Later ones build each that is new, a fix of an old series too."""
    seen = set(releases[:-1] if row.seen_releases is None else map(Version, row.seen_releases))
    unseen = [each for each in releases if each not in seen]
    new, waiting = unseen[-MOST_RELEASES_AT_ONCE:], len(unseen) - MOST_RELEASES_AT_ONCE
    note = f"New on the index: {', '.join(map(str, new))}." if new else f"No new release. The newest is {releases[-1]}."
    note += f" {waiting} more wait for the next run." if waiting > 0 else ""
    queued = queue_run(session, row, list(map(str, new)), note)
    row.seen_releases = list(map(str, sorted(seen.union(new if queued else ()))))
    return queued
