"""Checks the store against the database."""

import json
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass, field

from sqlmodel import Session, col, func, select

from wheelyard.core.damage import DamagedError
from wheelyard.service.context import Service
from wheelyard.service.database.tables import BuildRow, LogChunkRow, WheelRow
from wheelyard.service.maintenance.kept_wheelhouses import wheelhouse_files
from wheelyard.service.maintenance.mending import replace_companion
from wheelyard.storage.store import ArtifactStore


@dataclass
class Report:
    files: int = 0
    faults: list[str] = field(default_factory=list)


def live_wheels(session: Session) -> list[WheelRow]:
    return list(session.exec(select(WheelRow).where(col(WheelRow.removed_at).is_(None)).order_by(col(WheelRow.id))))


def needed_files(session: Session) -> dict[str, str]:
    """Map the hash of each stored file that the database needs to a description for messages."""
    return wheelhouse_files(session) | _describe_files(live_wheels(session))


def _describe_files(wheels: Iterable[WheelRow]) -> dict[str, str]:
    names: dict[str, str] = {}
    for wheel in wheels:
        origin = f"of build {wheel.build_id}"
        names |= dict.fromkeys(wheel.inputs, f"a source or a download {origin}")
        names |= {sha256: f"{wheel.filename}{suffix} {origin}" for suffix, sha256 in wheel.companions.items() if sha256}
    return names


def describe_lost(store: ArtifactStore, session: Session, lost: Collection[str]) -> dict[str, str]:
    """Describe those of the `lost` files that are needed. A download gets the address that its lock gives."""
    affected = [wheel for wheel in live_wheels(session) if any(sha256 in lost for sha256 in wheel.files)]
    names = wheelhouse_files(session) | _describe_files(affected)
    for wheel in affected:
        with suppress(DamagedError, ValueError, KeyError):
            downloads = json.loads(b"".join(store.read(wheel.lock_sha256)))["inputs"].get("downloads", ())
            known = {each.get("sha256") or each["pack"]: f"the download {each['url']}" for each in downloads}
            names |= {each: f"{known.get(each, 'the source')} of build {wheel.build_id}" for each in wheel.inputs}
    return {sha256: name for sha256, name in names.items() if sha256 in lost}


def check_store(service: Service, *, quick: bool) -> Report:
    """Report missing or damaged files and incomplete logs. `quick` checks that files exist without hashing them.

    Damaged files are set aside, and the companion files that can be replaced are.
    """
    with service.db.reading() as session:
        names, report = needed_files(session), Report(faults=_broken_logs(session))
    faults = {sha256: fault for sha256, name in names.items() if (fault := _fault_of(service, sha256, name, quick))}
    with service.db.reading() as session:
        wheels = live_wheels(session)  # retention may have run meanwhile
        still_needed = describe_lost(service.artifacts, session, faults)
    lost = faults.keys() - _describe_files(wheels).keys()  # only wheelhouses need these
    for wheel in wheels:
        lost.update(wheel.inputs)
        for suffix, sha256 in wheel.companions.items():
            if sha256 in faults and not replace_companion(service, wheel, suffix):
                lost.add(sha256)
    report.files = len(names)
    for sha256 in (sha256 for sha256 in faults if sha256 in still_needed):
        outcome = "" if sha256 in lost else ", now replaced"
        report.faults.append(f"{faults[sha256]}: {still_needed[sha256]} ({sha256}){outcome}")
    return report


def _fault_of(service: Service, sha256: str, name: str, quick: bool) -> str | None:
    if service.artifacts.size(sha256) is None:
        return "Missing"
    service.artifacts.distrust(sha256)
    return None if quick or service.artifacts.intact(sha256, name) else "Damaged"


def _broken_logs(session: Session) -> list[str]:
    lines = func.sum(LogChunkRow.last_line - LogChunkRow.first_line + 1)
    query = select(LogChunkRow.build_id, lines, func.max(LogChunkRow.last_line)).group_by(col(LogChunkRow.build_id))
    stored = {build_id: (count, last) for build_id, count, last in session.exec(query)}
    return [
        f"Incomplete: the log of build {build_id}"
        for build_id, count in session.exec(select(BuildRow.id, BuildRow.log_lines))
        if stored.get(build_id, (0, 0)) != (count, count)
    ]
