"""Adds a stored file to its index. A published file name always refers to the same bytes."""

from datetime import datetime

from packaging.utils import parse_sdist_filename, parse_wheel_filename
from sqlmodel import Session, col, select

from wheelyard.core.channels import RELEASE
from wheelyard.core.errors import BuildFailedError
from wheelyard.core.tags import is_sdist
from wheelyard.service.database.tables import (
    BuildRow,
    DistributionRow,
    ListingRow,
    ProjectRow,
    RetiredFileRow,
    WheelRow,
)


def claim_name(session: Session, name: str, project_id: int) -> None:
    refuse_taken_name(session, name, project_id)
    session.merge(DistributionRow(name=name, project_id=project_id))


def refuse_taken_name(session: Session, name: str, project_id: int) -> None:
    owner = session.get(DistributionRow, name)
    if owner and session.get_one(ProjectRow, owner.project_id).removed_at:
        raise BuildFailedError(
            "name-not-free-yet",
            f"The distribution {name!r} belonged to a removed project, whose wheels are still being deleted.",
            "Retry the build in a few minutes.",
        )
    if owner and owner.project_id != project_id:
        raise BuildFailedError(
            "distribution-taken",
            f"The distribution {name!r} belongs to the project {session.get_one(ProjectRow, owner.project_id).name!r}.",
            "Build it under that project, or give this one another name in its pyproject.toml.",
        )


def add_to_index(session: Session, build: BuildRow, wheel: WheelRow, fetched_at: datetime) -> None:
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

    first = first_under_name(session, wheel)
    wheel.held, wheel.unlisted_reason = False, None
    if retired := retired_name_of(session, wheel):
        wheel.unlisted_reason = retired
    elif first and first.sha256 != wheel.sha256:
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
        return wheel.is_sdist or _is_outdated_by(listing.filename, wheel)
    if wheel.is_sdist:
        return False
    shared_tags = parse_wheel_filename(listing.filename)[3] & parse_wheel_filename(wheel.filename)[3]
    return listing.target == target or bool(shared_tags)


def retired_name_of(session: Session, wheel: WheelRow) -> str | None:
    """Return why the file cannot have its name, if a removed project published other bytes under it."""
    retired = session.get(RetiredFileRow, (wheel.filename, wheel.channel, wheel.variant))
    if retired and retired.sha256 != wheel.sha256:
        return f"A project that has been removed published a different file with the name {wheel.filename}."
    return None


def first_under_name(session: Session, wheel: WheelRow) -> WheelRow | None:
    return session.exec(
        select(WheelRow).where(
            WheelRow.channel == wheel.channel,
            WheelRow.variant == wheel.variant,
            WheelRow.distribution == wheel.distribution,
            WheelRow.filename == wheel.filename,
            col(WheelRow.unlisted_reason).is_(None),
        )
    ).first()


def _is_outdated_by(sdist_name: str, wheel: WheelRow) -> bool:
    """pip takes the highest version, so a branch must not keep an sdist whose version its wheels have left."""
    version = str(parse_sdist_filename(sdist_name)[1])
    return wheel.version != version and not (wheel.against and wheel.version.startswith((f"{version}+", f"{version}.")))
