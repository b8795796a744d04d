"""Retention of wheelhouses, and the stored files that the remaining ones need."""

from collections import Counter
from collections.abc import Iterator

from sqlmodel import Session, col, select

from wheelyard.core.retention import Item, Removal
from wheelyard.service.context import Service
from wheelyard.service.database.space import writing_thriftily
from wheelyard.service.database.tables import PackageRow, WheelhouseRow
from wheelyard.service.wheelhouses.requests import remove_rows

_REMOVABLE = (~col(WheelhouseRow.pinned), col(WheelhouseRow.finished_at).is_not(None))
_ROWS_AT_ONCE = 500


def wheelhouse_files(session: Session) -> dict[str, str]:
    """Map the hash of each stored file that a wheelhouse needs to a description for messages."""
    query = select(PackageRow.wheelhouse_id, PackageRow.name, PackageRow.files)
    rows = session.exec(query.execution_options(yield_per=_ROWS_AT_ONCE))
    return {sha256: f"a file of {name} in wheelhouse {number}" for number, name, files in rows for sha256 in files}


def collect_wheelhouses(service: Service, *, dry_run: bool) -> Iterator[Removal]:
    """Remove those beyond the limits. Their files go afterwards, unless something else needs them."""
    sizes = Counter[int]()
    with service.db.reading() as session:
        offered = select(PackageRow.wheelhouse_id, PackageRow.facts).where(col(PackageRow.sha256).is_not(None))
        for number, facts in session.exec(offered.execution_options(yield_per=_ROWS_AT_ONCE)):
            sizes[number] += facts["wheel"]["size"]
        ended = session.exec(select(WheelhouseRow.id, WheelhouseRow.finished_at).where(*_REMOVABLE)).all()
    items = (Item(number, sizes[number], at.timestamp()) for number, at in ended if at)
    for item in service.settings.keep_wheelhouses.beyond(items):
        if dry_run or _remove(service, item):
            yield Removal("wheelhouse", f"wheelhouse {item.subject}", 0)


def _remove(service: Service, item: Item[int]) -> bool:
    """Return False if it has since been pinned or asked for again."""
    with writing_thriftily(service.db) as session:
        row = session.exec(select(WheelhouseRow).where(WheelhouseRow.id == item.subject, *_REMOVABLE)).first()
        if row is None or row.finished_at is None or row.finished_at.timestamp() != item.used_at:
            return False
        remove_rows(session, row)
    return True
