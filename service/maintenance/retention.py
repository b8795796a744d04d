"""Removes the wheels and logs that exceed the retention limits. Workers clean up their local files themselves."""

import itertools
import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from sqlmodel import Session, col, delete, func, select, update

from wheelyard.core import usage
from wheelyard.core.channels import RELEASE
from wheelyard.core.records import Status
from wheelyard.core.retention import Item, Removal
from wheelyard.service.builds.downloads import remove_downloads
from wheelyard.service.builds.follow_ups import live_bundles
from wheelyard.service.builds.logs import append_lines
from wheelyard.service.context import Service
from wheelyard.service.database.space import writing_thriftily
from wheelyard.service.database.tables import BuildRow, KeptFileRow, ListingRow, LogChunkRow, StepRow, WheelRow, now
from wheelyard.service.maintenance.kept_wheelhouses import wheelhouse_files
from wheelyard.service.maintenance.ownership import database_id, released_files, require_own_store
from wheelyard.service.releases.holding import drop_stale_releases, is_abandoned, waiting_builds
from wheelyard.storage.download_records import forgotten_entries, used_mark
from wheelyard.storage.interface import Entry
from wheelyard.storage.kept_records import kept_records

_BATCH = 50
_CHUNKS_AT_ONCE = 50
_DAMAGED_SECONDS = 7 * 86400
_ACTIVE = (Status.QUEUED, Status.RUNNING)
_REMOVABLE = (~col(BuildRow.pinned), col(BuildRow.status).not_in(_ACTIVE))


@dataclass(frozen=True)
class _WheelFile:
    """A wheel file with all rows that refer to it or, if it was cached but never published, its cache records."""

    name: str
    rows: Sequence[WheelRow] = ()
    records: Sequence[Entry] = ()


def collect_logs(service: Service, *, dry_run: bool) -> Iterator[Removal]:
    query = select(BuildRow.id, BuildRow.project_id, BuildRow.log_size, BuildRow.finished_at)
    with service.db.reading() as session:
        builds = session.exec(query.where(*_REMOVABLE, BuildRow.log_size > 0)).all()
    items = (Item(build_id, size, ended.timestamp(), project) for build_id, project, size, ended in builds if ended)
    for item in service.settings.keep_logs.beyond(items):
        if dry_run or _remove_log(service, item.subject):
            yield Removal("log", f"build {item.subject}", item.size)


def _remove_log(service: Service, build_id: int) -> bool:
    """Cut a log back from its end, in transactions that need little disk space and leave no gap."""
    of_build = col(LogChunkRow.build_id) == build_id
    last_kept = select(LogChunkRow.last_line).where(of_build).order_by(col(LogChunkRow.last_line).desc())
    while True:
        with writing_thriftily(service.db) as session:
            if (build := session.exec(select(BuildRow).where(BuildRow.id == build_id, *_REMOVABLE)).first()) is None:
                return False
            build.log_lines = session.exec(last_kept.offset(_CHUNKS_AT_ONCE).limit(1)).first() or 0
            session.exec(delete(LogChunkRow).where(of_build, col(LogChunkRow.last_line) > build.log_lines))
            steps = update(StepRow).where(col(StepRow.build_id) == build_id)
            session.exec(steps.values(first_line=None, last_line=None, earlier_runs=[]))
            build.diagnosis = build.diagnosis and build.diagnosis | {"line": None}
            if build.log_lines == 0:
                session.exec(delete(KeptFileRow).where(col(KeptFileRow.build_id) == build_id))
                remove_downloads(session, build_id)
                append_lines(session, build, [f"Retention removed this log on {now():%Y-%m-%d}."])
                build.log_size, build.files = 0, []
                return True


def collect_wheels(service: Service, *, dry_run: bool) -> Iterator[Removal]:
    """Remove wheels beyond the limits, and files that nothing refers to.

    Rows are marked as removed before their files are deleted, so that the index never offers a missing file.
    """
    storage, since = service.artifacts.storage, busy_since(service)
    with service.db.writing() as session:
        own_id = database_id(session)
    require_own_store(storage, own_id)
    if not dry_run:
        with writing_thriftily(service.db) as session:
            drop_stale_releases(session)
    with service.db.reading() as session:
        rows = session.exec(select(WheelRow)).all()
        held = wheelhouse_files(session).keys()
        items = list(_removable_wheels(session, [row for row in rows if row.sha256 not in held]))
        bundles = live_bundles(session)
    known, records = {row.sha256 for row in rows}, list(kept_records(storage))
    for entries, files in records:
        if files and files.wheels and not any(wheel.sha256 in known or wheel.sha256 in held for wheel in files.wheels):
            wheel_file = _WheelFile(files.wheels[0].filename, records=entries)
            items.append(Item(wheel_file, sum(wheel.size for wheel in files.wheels), _written_at(entries)))

    removed_rows: set[int] = set()
    removed_records: set[Entry] = set()
    beyond = service.settings.keep_wheels.beyond(items)
    for item in [*beyond, *_sdists_left_alone(items, beyond, rows)]:
        wheel_file = item.subject
        if _written_at(wheel_file.records) < since and (dry_run or _expire(service, wheel_file.rows)):
            removed_rows |= {row.id for row in wheel_file.rows}
            removed_records |= set(wheel_file.records)
            yield Removal("wheel", wheel_file.name, item.size)

    needed = {sha256 for row in rows if row.removed_at is None and row.id not in removed_rows for sha256 in row.files}
    unreleased = {sha256 for row in rows if row.held for sha256 in row.files}
    needed |= (released_files(storage) - unreleased) | bundles | held
    wheel_files = {sha256 for row in rows for sha256 in row.files}
    records_of: defaultdict[str, list[Entry]] = defaultdict(list)
    for entries, files in records:
        for sha256 in files.hashes if files else ():
            records_of[sha256] += entries
        wheels = {wheel.sha256 for wheel in files.wheels} if files else set()
        obsolete = (
            files is None
            or entries[0] in removed_records
            or any(each in known and each not in needed for each in wheels)
        )
        wheel_files |= wheels
        if files and not (obsolete and _written_at(entries) < since):
            needed |= files.hashes
        elif not dry_run and all(_is_older(service, entry.key, since) for entry in entries):
            for entry in entries:
                storage.delete(entry.key)

    stored = list(service.artifacts.entries())
    unneeded = [entry for entry in stored if entry.name not in needed and entry.written_at < since]
    unneeded = [entry for entry in unneeded if _is_older(service, used_mark(entry.name), since)]
    newest_row = max((row.id for row in rows), default=0)
    for entry in unneeded if dry_run else delete_unused_files(service, unneeded, records_of, since, newest_row):
        if entry.name not in wheel_files:
            yield Removal("leftover", entry.key, entry.size)
    for entry in () if dry_run else forgotten_entries(storage, [entry.name for entry in stored]):
        if _is_older(service, entry.key, since):
            storage.delete(entry.key)
    for entry in service.artifacts.set_aside():
        if entry.written_at < min(since, time.time() - _DAMAGED_SECONDS):
            if not dry_run:
                storage.delete(entry.key)
            yield Removal("leftover", entry.key, entry.size)


def _removable_wheels(session: Session, rows: Sequence[WheelRow]) -> Iterator[Item[_WheelFile]]:
    projects = dict(session.exec(select(BuildRow.id, BuildRow.project_id).where(*_REMOVABLE)).all())
    listed = set(session.exec(select(ListingRow.wheel_id)))
    waiting = waiting_builds(session)
    by_file: defaultdict[str, list[WheelRow]] = defaultdict(list)
    for row in rows:
        if row.removed_at is None:
            by_file[row.sha256].append(row)
    for same in by_file.values():
        for_release = (row for row in same if row.channel == RELEASE and not row.rejected)
        is_unwanted = all(row.held and row.build_id not in waiting for row in for_release)
        if is_unwanted and all(row.build_id in projects for row in same):
            newest = max(same, key=lambda row: row.id)
            favoured = any(row.id in listed for row in same)
            wheel_file = _WheelFile(f"{newest.filename} of build {newest.build_id}", same)
            # An sdist takes no wheel's place in the count.
            group = newest.sha256 if newest.is_sdist else projects[newest.build_id]
            yield Item(wheel_file, newest.size, newest.created_at.timestamp(), group, favoured)


def _sdists_left_alone(
    items: Sequence[Item[_WheelFile]], beyond: Sequence[Item[_WheelFile]], rows: Sequence[WheelRow]
) -> Iterator[Item[_WheelFile]]:
    """Yield the sdists that are within the limits, but whose builds keep no wheel."""
    going = {row.id for item in beyond for row in item.subject.rows}
    with_wheels = {row.build_id for row in rows if not (row.is_sdist or row.removed_at or row.id in going)}
    for item in items:
        same = item.subject.rows
        if same and all(row.is_sdist and row.id not in going and row.build_id not in with_wheels for row in same):
            yield item


def _expire(service: Service, rows: Sequence[WheelRow]) -> bool:
    """Mark the rows as removed. Return False if a build has since been pinned or retried, or has reused the wheel."""
    if not rows:
        return True
    with writing_thriftily(service.db) as session:
        live = select(WheelRow.id).where(WheelRow.sha256 == rows[0].sha256, col(WheelRow.removed_at).is_(None))
        ids = {row.id for row in rows}
        if not set(session.exec(live)) == set(session.exec(live.join(BuildRow).where(*_REMOVABLE))) == ids:
            return False
        if not all(is_abandoned(session, session.get_one(WheelRow, row.id)) for row in rows if row.held):
            return False
        expire_rows(session, ids)
    return True


def expire_rows(session: Session, ids: Collection[int]) -> None:
    """Unlist wheels and mark them as removed. The rows stay, so that a file name is never reused for other bytes."""
    session.exec(delete(ListingRow).where(col(ListingRow.wheel_id).in_(ids)))
    session.exec(update(WheelRow).where(col(WheelRow.id).in_(ids)).values(removed_at=now()))


def delete_unused_files(
    service: Service, entries: Iterable[Entry], records_of: Mapping[str, list[Entry]], since: float, newest_row: int
) -> Iterator[Entry]:
    """Delete the files that are still unused, and yield them.

    Each batch runs in a write transaction, so that no build can publish a file between the check and the deletion.
    """
    remaining, published = iter(entries), set[str]()
    while batch := list(itertools.islice(remaining, _BATCH)):
        # A build that started after the first scan may have stored a file again, or reused it through a record.
        batch = [
            entry
            for entry in batch
            if all(_is_older(service, each.key, since) for each in (entry, *records_of.get(entry.name, ())))
            and _is_older(service, used_mark(entry.name), since)
        ]
        with service.db.writing() as session:
            for row in session.exec(select(WheelRow).where(WheelRow.id > newest_row)):
                published.update(row.files)
                newest_row = max(newest_row, row.id)
            deletable = [entry for entry in batch if entry.name not in published]
            for entry in deletable:
                service.artifacts.storage.delete(entry.key)
                session.exec(select(1))  # PostgreSQL ends a transaction that stays idle
        yield from deletable


def _is_older(service: Service, key: str, since: float) -> bool:
    current = service.artifacts.storage.entry(key)
    return current is None or current.written_at < since


def busy_since(service: Service) -> float:
    """Return when the oldest running build started. Files written since then may be in use."""
    with service.db.reading() as session:
        oldest = session.exec(select(func.min(BuildRow.started_at)).where(BuildRow.status == Status.RUNNING)).one()
    return min(usage.busy_since(service.settings.data), oldest.timestamp() if oldest else time.time())


def _written_at(entries: Iterable[Entry]) -> float:
    return max((entry.written_at for entry in entries), default=0)
