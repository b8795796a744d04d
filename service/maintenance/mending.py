"""Replaces a wheel's lost companion files. Unlike the wheel, a later build need not give them the same bytes."""

from contextlib import suppress

from sqlmodel import col, select, update

from wheelyard.core.damage import DamagedError
from wheelyard.service.context import Service
from wheelyard.service.database.tables import BuildRow, WheelRow
from wheelyard.service.maintenance.ownership import mark_releases
from wheelyard.storage.interface import Entry
from wheelyard.wheels.artifacts import read_wheel
from wheelyard.wheels.sdists import read_sdist

_COLUMNS = {".lock.json": "lock_sha256", ".intoto.json": "provenance_sha256", ".cdx.json": "sbom_sha256"}
_MOST_CANDIDATES = 20


def replace_companion(service: Service, wheel: WheelRow, suffix: str) -> Entry | None:
    """Take the metadata from the wheel again, or another file from a build that made this wheel from this lock."""
    store = service.artifacts
    if suffix == ".metadata":
        with suppress(DamagedError):
            read = read_sdist if wheel.is_sdist else read_wheel
            return store.intact(store.add(read(store.path(wheel.sha256), wheel.filename).content).sha256)
    if (column := _COLUMNS.get(suffix)) is None:
        return None
    with service.db.reading() as session:
        own = session.get_one(BuildRow, wheel.build_id)
        twins = select(getattr(WheelRow, column)).select_from(WheelRow).join(BuildRow)
        twins = twins.where(WheelRow.sha256 == wheel.sha256, WheelRow.filename == wheel.filename)
        twins = twins.where(BuildRow.project_id == own.project_id, BuildRow.lock_digest == own.lock_digest)
        twins = twins.where(col(WheelRow.removed_at).is_(None), WheelRow.rejected == wheel.rejected)
        candidates = session.exec(twins.order_by(col(WheelRow.id).desc()).limit(_MOST_CANDIDATES)).all()
    for sha256 in filter(None, dict.fromkeys(candidates)):
        if entry := store.intact(sha256):
            with service.db.writing() as session:
                session.exec(update(WheelRow).where(col(WheelRow.id) == wheel.id).values({column: sha256}))
            mark_releases(store.storage, [WheelRow(**wheel.model_dump() | {column: sha256})])
            return entry
    return None
