"""Stores and reads the list of a build's downloads. It can be long, so a build's own row has only the totals."""

from collections.abc import Sequence

from sqlmodel import Session, col, delete, insert, select

from wheelyard.core.records import Download, DownloadStatus, DownloadTotals
from wheelyard.service.database.tables import BuildRow, DownloadRow

_MOST_NOTABLE_FIRST = (
    *(DownloadStatus.DOWNLOADING, DownloadStatus.REFUSED, DownloadStatus.FAILED),
    *(DownloadStatus.RECORDED, DownloadStatus.REPLAYED),
)
_INTERRUPTED = {"status": DownloadStatus.FAILED, "error": "The build ended before this download did."}


def store_downloads(session: Session, build: BuildRow, new: Sequence[Download], stored: Sequence[Download]) -> None:
    """Write the entries of `new` that differ from those `stored`. Repeating it does no harm."""
    changed = {at: each for at, each in enumerate(new) if at >= len(stored) or not _same(each, stored[at])}
    position = col(DownloadRow.position)
    outdated = position.in_([at for at in changed if at < len(stored)]) | (position >= min(len(new), len(stored)))
    session.exec(delete(DownloadRow).where(col(DownloadRow.build_id) == build.id, outdated))
    rows = [
        {"build_id": build.id, "position": at, "status": each.status, "facts": each.model_dump(exclude_defaults=True)}
        for at, each in changed.items()
    ]
    if rows:
        session.execute(insert(DownloadRow), rows)
    totals = DownloadTotals.of(new)
    build.download_totals = totals.model_dump() if totals else None


def _same(one: Download, other: Download) -> bool:
    return one is other or one == other


def remove_downloads(session: Session, build_id: int) -> None:
    session.exec(delete(DownloadRow).where(col(DownloadRow.build_id) == build_id))


def forget_downloads(session: Session, build: BuildRow) -> None:
    remove_downloads(session, build.id)
    build.download_totals = None


def end_downloads(session: Session, build: BuildRow) -> None:
    """Mark as failed what was still arriving when the build ended."""
    if build.download_totals and build.download_totals[DownloadStatus.DOWNLOADING]:
        stored = all_downloads(session, build.id)
        ended = [
            each.model_copy(update=_INTERRUPTED) if each.status is DownloadStatus.DOWNLOADING else each
            for each in stored
        ]
        store_downloads(session, build, ended, stored)


def all_downloads(session: Session, build_id: int) -> list[Download]:
    """Return them in the order in which the build asked."""
    query = select(DownloadRow.facts).where(DownloadRow.build_id == build_id).order_by(col(DownloadRow.position))
    return list(map(Download.model_validate, session.exec(query)))


def notable_downloads(session: Session, build: BuildRow, limit: int) -> list[Download]:
    """Return a few: first those that are arriving, then those that the build did not get."""
    found: list[Download] = []
    for status in _MOST_NOTABLE_FIRST:
        if build.download_totals and build.download_totals[status] and len(found) < limit:
            query = select(DownloadRow.facts).where(DownloadRow.build_id == build.id, DownloadRow.status == status)
            query = query.order_by(col(DownloadRow.position)).limit(limit - len(found))
            found += map(Download.model_validate, session.exec(query))
    return found
