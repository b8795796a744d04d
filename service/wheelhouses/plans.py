"""What a worker reads and writes for a wheelhouse. Every write goes through its claim."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from sqlmodel import Session, col, delete

from wheelyard.core.errors import CancelledError
from wheelyard.core.wheelhouses import PlannedPackage
from wheelyard.service.builds.claims import Claim
from wheelyard.service.builds.wheelhouse_order import package_rows, planned
from wheelyard.service.database.tables import BuildRow, PackageJobRow, PackageRow, UploadRow, WheelhouseRow

_CHANGED_BY_A_BUILD = {"state", "version", "wheel", "build", "lock_sha256", "error"}


@dataclass(frozen=True)
class Offer:
    """What the wheelhouse's index says about a wheel that is in the store."""

    metadata_sha256: str
    requires_python: str | None


def read_request(claim: Claim) -> tuple[WheelhouseRow, UploadRow, list[PlannedPackage]]:
    """Return what a planning task is asked for, and the last plan with the outcomes of its builds."""
    with claim.service.db.reading() as session:
        row = _being_planned(session, claim.build)
        return row, session.get_one(UploadRow, row.id), planned(package_rows(session, row.id))


def store_plan(
    claim: Claim, packages: Sequence[PlannedPackage], files: Mapping[str, list[str]], offers: Mapping[str, Offer]
) -> None:
    """`files` has the stored files that each package needs. Both mappings are by the package's id."""
    with claim.writing() as (session, build):
        wheelhouse = _being_planned(session, build)
        session.exec(delete(PackageRow).where(col(PackageRow.wheelhouse_id) == wheelhouse.id))
        for position, package in enumerate(packages):
            facts, needed = package.model_dump(mode="json"), files[package.id]
            row = PackageRow(
                wheelhouse_id=wheelhouse.id, position=position, name=package.name, facts=facts, files=needed
            )
            if (offer := offers.get(package.id)) and package.wheel:
                row.sha256, row.files = package.wheel.sha256, [*needed, offer.metadata_sha256]
                row.metadata_sha256, row.requires_python = offer.metadata_sha256, offer.requires_python
            session.add(row)


def read_job(claim: Claim) -> list[PlannedPackage]:
    """Return the package that the claimed build is to make, and then its tools."""
    with claim.writing() as (session, build):
        return list(map(PlannedPackage.model_validate, session.get_one(PackageJobRow, build.id).packages))


def store_outcome(claim: Claim, built: PlannedPackage) -> None:
    """Call this before publishing: a build that has published counts as a success even if its worker then dies."""
    with claim.writing() as (session, build):
        session.get_one(PackageJobRow, build.id).outcome = built.model_dump(mode="json", include=_CHANGED_BY_A_BUILD)


def _being_planned(session: Session, task: BuildRow) -> WheelhouseRow:
    row = session.get(WheelhouseRow, task.wheelhouse) if task.wheelhouse else None
    if row is None or row.planner != task.id:
        raise CancelledError
    return row
