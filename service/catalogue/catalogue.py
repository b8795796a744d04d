"""Lists, finds and yanks wheels."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from packaging.utils import canonicalize_name, parse_wheel_filename
from sqlmodel import Session, and_, col, func, or_, select, update
from sqlmodel.sql.expression import SelectOfScalar

from wheelyard.core.channels import index_path
from wheelyard.core.errors import ConflictError, NotFoundError
from wheelyard.core.limits import LARGEST_ID
from wheelyard.core.records import Verdict, Wheel
from wheelyard.service.access.principals import Principal, Role
from wheelyard.service.builds.views import describe_wheel
from wheelyard.service.database.tables import BuildRow, DistributionRow, ListingRow, ProjectRow, WheelRow


class PublishedWheel(Wheel, frozen=True):
    distribution: str
    version: str
    requires_python: str | None
    tags: list[str]
    channel: str
    variant: str
    index_url: str
    listed: bool
    project: str
    build_id: int
    verdict: Verdict = Verdict.UNVERIFIED
    created_at: datetime


@dataclass(frozen=True)
class WheelFilter:
    words: str = ""
    distribution: str | None = None
    channel: str | None = None
    listed_only: bool = False
    before: int | None = None


def readable_wheels(who: Principal) -> SelectOfScalar[WheelRow]:
    query = select(WheelRow)
    if who.readable_projects is None:
        return query
    own = select(BuildRow.id).where(col(BuildRow.project_id).in_(who.readable_projects))
    return query.where(col(WheelRow.build_id).in_(own))


def search_wheels(
    session: Session, who: Principal, wanted: WheelFilter, limit: int
) -> tuple[list[WheelRow], int | None]:
    """Return a page of wheels, newest first, and the next page's `before`.

    Each search word must match the file name, channel, variant or hash.
    """
    query = (
        readable_wheels(who)
        .where(~col(WheelRow.rejected), col(WheelRow.removed_at).is_(None))
        .order_by(col(WheelRow.id).desc())
        .limit(limit + 1)
    )
    for word in wanted.words.lower().split()[:8]:
        spellings = {word, word.replace("-", "_"), f"cp{word.replace('.', '')}"}
        in_name = (func.lower(WheelRow.filename).contains(spelling, autoescape=True) for spelling in spellings)
        in_channel = func.lower(WheelRow.channel).contains(word, autoescape=True)
        in_hash = and_(len(word) >= 8, col(WheelRow.sha256).startswith(word, autoescape=True))
        query = query.where(or_(*in_name, in_channel, in_hash, WheelRow.variant == word))
    if wanted.distribution:
        query = query.where(WheelRow.distribution == canonicalize_name(wanted.distribution))
    if wanted.channel:
        query = query.where(WheelRow.channel == wanted.channel)
    if wanted.listed_only:
        query = query.join(ListingRow)
    if wanted.before:
        query = query.where(WheelRow.id < wanted.before)
    rows = list(session.exec(query))
    return rows[:limit], rows[limit - 1].id if len(rows) > limit else None


def list_distributions(session: Session, who: Principal) -> list[str]:
    rows = session.exec(select(DistributionRow).order_by(DistributionRow.name))
    return [row.name for row in rows if who.may(Role.READ, row.project_id)]


def channels_of(session: Session, distribution: str) -> list[str]:
    """Return the distribution's channels: the release channel first, then the others by their newest wheel."""
    # One indexed query per channel, instead of reading every listing: a channel can have thousands.
    last = select(ListingRow.channel, ListingRow.wheel_id).where(ListingRow.distribution == distribution)
    last = last.order_by(col(ListingRow.channel).desc(), col(ListingRow.wheel_id).desc()).limit(1)
    newest: dict[str, int] = {}
    found = session.exec(last).first()
    while found:
        newest[found[0]] = found[1]
        found = session.exec(last.where(ListingRow.channel < found[0])).first()
    return sorted(newest, key=lambda channel: ("/" in channel, -newest[channel]))


def find_wheel(session: Session, who: Principal, wheel_id: int) -> WheelRow:
    row = (
        session.exec(readable_wheels(who).where(WheelRow.id == wheel_id)).first()
        if 0 < wheel_id <= LARGEST_ID
        else None
    )
    if row is None:
        raise NotFoundError("unknown-wheel", f"There is no wheel {wheel_id}.", "The Artifacts page lists every wheel.")
    return row


def owner_of(session: Session, wheel: WheelRow) -> int:
    return session.get_one(BuildRow, wheel.build_id).project_id


def set_yanked(session: Session, who: Principal, wheel_id: int, reason: str | None) -> WheelRow:
    """Yank the file from its index, in the rows of all builds that returned it. A `reason` of None unyanks it."""
    row = find_wheel(session, who, wheel_id)
    who.require(Role.ADMIN, owner_of(session, row))
    if row.rejected:
        raise ConflictError(
            "wheel-rejected", f"{row.filename} was rejected, so it is in no index.", "There is nothing to yank."
        )
    same_file = (getattr(WheelRow, name) == getattr(row, name) for name in ("sha256", "filename", "channel", "variant"))
    session.exec(update(WheelRow).where(*same_file).values(yanked=reason))
    return row


def describe_published(session: Session, rows: Sequence[WheelRow], base_url: str) -> list[PublishedWheel]:
    builds = {row.build_id for row in rows}
    owners = select(BuildRow.id, ProjectRow.name, BuildRow.verdict).join(ProjectRow).where(col(BuildRow.id).in_(builds))
    origins = {build_id: {"project": name, "verdict": verdict} for build_id, name, verdict in session.exec(owners)}
    listings = select(ListingRow.channel, ListingRow.variant, ListingRow.filename).where(
        col(ListingRow.channel).in_({row.channel for row in rows}),
        col(ListingRow.filename).in_({row.filename for row in rows}),
    )
    listed = {tuple(listing) for listing in session.exec(listings)}
    return [
        PublishedWheel.model_validate(
            row.model_dump()
            | describe_wheel(row, base_url).model_dump()
            | {
                "tags": sorted(map(str, parse_wheel_filename(row.filename)[3])),
                "index_url": base_url + index_path(row.channel, row.variant),
                "listed": not (row.unlisted_reason or row.removed_at)
                and (row.channel, row.variant, row.filename) in listed,
                **origins[row.build_id],
            }
        )
        for row in rows
    ]
