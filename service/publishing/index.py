"""Publishes a build's wheels to the package index. A published file name always refers to the same bytes."""

from datetime import datetime

from packaging.utils import canonicalize_name, parse_wheel_filename
from sqlmodel import Session, col, select

from wheelyard.core.channels import OF_WHEELHOUSE, RELEASE
from wheelyard.core.damage import DamagedError
from wheelyard.core.envelopes import sign
from wheelyard.core.errors import BuildFailedError, CancelledError, ServiceError
from wheelyard.core.tags import is_sdist
from wheelyard.service.builds.claims import Claim
from wheelyard.service.database.tables import BuildRow, DistributionRow, ListingRow, ProjectRow, WheelRow
from wheelyard.service.maintenance.ownership import claim_store, database_id, mark_releases
from wheelyard.service.publishing.sdists import is_outdated_by, require_same_sdist
from wheelyard.service.publishing.signing import signing_key
from wheelyard.storage.store import ArtifactStore
from wheelyard.wheels.artifacts import Delivery, read_wheel
from wheelyard.wheels.sdists import read_sdist


def publish(claim: Claim, store: ArtifactStore, delivery: Delivery) -> list[WheelRow]:
    """Store the wheels' companion files, then add their rows and listings.

    Files are stored first, so that no row refers to a missing or partial file.
    """
    lock_sha256 = store.add(delivery.lock_file).sha256
    rows = []
    for wheel in delivery.files:
        metadata = (read_sdist if wheel is delivery.sdist else read_wheel)(store.path(wheel.sha256), wheel.filename)
        rows.append(
            WheelRow(
                **delivery.facts_of(wheel),
                build_id=claim.build.id,
                attempt=claim.build.attempt,
                metadata_sha256=store.add(metadata.content).sha256,
                inputs=list(delivery.inputs),
                rebuild_flags=list(delivery.rebuild_flags),
                lock_sha256=lock_sha256,
                distribution=metadata.name,
                version=metadata.version,
                requires_python=metadata.requires_python,
                channel=delivery.channel,
                variant=delivery.variant,
                against=list(delivery.against),
            )
        )
    with claim.writing() as (session, _):
        own_id, key = database_id(session), signing_key(session)
    for row, wheel in zip(rows, delivery.files, strict=True):
        if delivery.describe and not delivery.rejection:
            statement, sbom = delivery.describe(wheel)
            row.provenance_sha256, row.sbom_sha256 = store.add(sign(statement, key)).sha256, store.add(sbom).sha256
    if not all(sha256 in store for sha256 in delivery.inputs):
        raise DamagedError("The stored copy of a source was damaged or removed as it was being published.")
    claim_store(store.storage, own_id)
    mark_releases(store.storage, rows)
    with claim.writing() as (session, build):
        # On a retry, an earlier commit may have succeeded even though it reported an error.
        own = select(WheelRow).where(WheelRow.build_id == build.id, WheelRow.attempt == build.attempt)
        if earlier := session.exec(own).all():
            return list(earlier)
        if build.cancel_requested:
            raise CancelledError
        if any(store.size(sha256) is None for row in rows for sha256 in row.files):
            raise ServiceError(
                "input-missing", "Retention removed a file as it was being published.", "Retry the build."
            )
        if delivery.rejection or delivery.channel.startswith(OF_WHEELHOUSE):
            for row in rows:  # these can be downloaded from their build, but claim no name and are not listed
                row.unlisted_reason = delivery.rejection or "It was built for a wheelhouse, which has its own index."
            session.add_all(rows)
            return rows
        if delivery.sdist:
            require_same_sdist(session, build, rows[-1])
        build.channel, build.variant = delivery.channel, delivery.variant
        for row in rows:
            _claim_name(session, row.distribution, build.project_id)
            _add_to_index(session, build, row, delivery.fetched_at)
    return rows


def check_name(claim: Claim, distribution: str) -> None:
    """Raise if the name belongs to another project, without reserving it."""
    with claim.writing() as (session, build):
        _refuse_taken_name(session, canonicalize_name(distribution), build.project_id)


def _claim_name(session: Session, name: str, project_id: int) -> None:
    _refuse_taken_name(session, name, project_id)
    session.merge(DistributionRow(name=name, project_id=project_id))


def _refuse_taken_name(session: Session, name: str, project_id: int) -> None:
    owner = session.get(DistributionRow, name)
    if owner and owner.project_id != project_id:
        raise BuildFailedError(
            "distribution-taken",
            f"The distribution {name!r} belongs to the project {session.get_one(ProjectRow, owner.project_id).name!r}.",
            "Build it under that project, or give this one another name in its pyproject.toml.",
        )


def _add_to_index(session: Session, build: BuildRow, wheel: WheelRow, fetched_at: datetime) -> None:
    """Add the wheel's row, and list it unless its name is taken or it is outdated.

    Outside the release channel, it replaces the older listings for the same target or tags.
    """
    target = "sdist" if wheel.is_sdist else f"{build.python}/{build.platform}"
    query = select(ListingRow).where(
        ListingRow.channel == wheel.channel,
        ListingRow.variant == wheel.variant,
        ListingRow.distribution == wheel.distribution,
    )
    # The release channel can have very many listings, and none of them is ever replaced.
    query = query.where(ListingRow.filename == wheel.filename) if wheel.channel == RELEASE else query
    listings = session.exec(query).all()
    same = next((listing for listing in listings if listing.filename == wheel.filename), None)
    competing = [] if wheel.channel == RELEASE else [other for other in listings if _competes(other, wheel, target)]

    if (first := _first_under_name(session, wheel)) and first.sha256 != wheel.sha256:
        wheel.unlisted_reason = f"Build {first.build_id} already published a different file with this name."
    elif same is None and any(other.fetched_at > fetched_at for other in competing):
        wheel.unlisted_reason = "A build that fetched this ref later has already been published."
    elif first:
        wheel.yanked = first.yanked  # rebuilding a yanked wheel does not unyank it
    session.add(wheel)
    session.flush()
    if wheel.unlisted_reason:
        return
    for other in competing:
        if other is not same and other.fetched_at <= fetched_at:
            session.delete(other)
    if same:
        same.fetched_at = max(same.fetched_at, fetched_at)
    else:
        names = wheel.model_dump(include={"channel", "variant", "distribution", "filename"})
        session.add(ListingRow(wheel_id=wheel.id, target=target, fetched_at=fetched_at, **names))


def _competes(listing: ListingRow, wheel: WheelRow, target: str) -> bool:
    """Return whether the wheel and the listing are for the same target, or share a tag.

    Tags can change between commits. If both stayed listed, pip would choose by tag instead of taking the newer.
    """
    if is_sdist(listing.filename):
        return wheel.is_sdist or is_outdated_by(listing.filename, wheel)
    if wheel.is_sdist:
        return False
    shared_tags = parse_wheel_filename(listing.filename)[3] & parse_wheel_filename(wheel.filename)[3]
    return listing.target == target or bool(shared_tags)


def _first_under_name(session: Session, wheel: WheelRow) -> WheelRow | None:
    return session.exec(
        select(WheelRow).where(
            WheelRow.channel == wheel.channel,
            WheelRow.variant == wheel.variant,
            WheelRow.distribution == wheel.distribution,
            WheelRow.filename == wheel.filename,
            col(WheelRow.unlisted_reason).is_(None),
        )
    ).first()
