"""Stores a build's files, and lists them or holds them for their release."""

from packaging.utils import canonicalize_name
from sqlmodel import select

from wheelyard.core.channels import OF_WHEELHOUSE, RELEASE
from wheelyard.core.damage import DamagedError
from wheelyard.core.envelopes import sign
from wheelyard.core.errors import CancelledError, ServiceError
from wheelyard.service.builds.claims import Claim
from wheelyard.service.database.tables import WheelRow
from wheelyard.service.maintenance.ownership import claim_store, database_id, mark_releases
from wheelyard.service.publishing.sdists import require_same_sdist
from wheelyard.service.publishing.signing import signing_key
from wheelyard.service.releases.holding import hold, open_release
from wheelyard.service.releases.listings import add_to_index, claim_name, refuse_taken_name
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
        if delivery.channel == RELEASE and (release := open_release(session, build)):
            for row in rows:
                refuse_taken_name(session, row.distribution, build.project_id)
            hold(session, release, rows)
            return rows
        for row in rows:
            if build.pull_request or build.from_fork:  # what is only proposed takes no name
                refuse_taken_name(session, row.distribution, build.project_id)
            else:
                claim_name(session, row.distribution, build.project_id)
            add_to_index(session, build, row, delivery.fetched_at)
    return rows


def check_name(claim: Claim, distribution: str) -> None:
    """Raise if the name belongs to another project, without reserving it."""
    with claim.service.db.reading() as session:
        refuse_taken_name(session, canonicalize_name(distribution), claim.build.project_id)


def begin_release(claim: Claim, commit: str | None) -> None:
    """Record that a build has found its ref to be a release, so that this is known even if the build then fails."""
    with claim.writing() as (session, build):
        if release := open_release(session, build):
            release.commit = commit
