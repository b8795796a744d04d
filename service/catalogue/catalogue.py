"""Lists, finds and yanks wheels."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from packaging.utils import canonicalize_name, parse_wheel_filename
from packaging.version import Version
from sqlalchemy import false
from sqlmodel import Session, col, select, update
from sqlmodel.sql.expression import SelectOfScalar

from wheelyard.core.channels import OF_WHEELHOUSE, RefKind, index_path
from wheelyard.core.errors import ConflictError, NotFoundError
from wheelyard.core.frameworks import Framework
from wheelyard.core.limits import LARGEST_ID
from wheelyard.core.records import Verdict, Wheel
from wheelyard.service.access.principals import Principal, Role
from wheelyard.service.access.project_lookup import allowed_to
from wheelyard.service.builds.views import describe_wheel
from wheelyard.service.catalogue.distributions import readable_names
from wheelyard.service.catalogue.word_search import containing_words
from wheelyard.service.database.tables import BuildRow, ListingRow, ProjectRow, WheelRow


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

    @property
    def frameworks(self) -> list[Framework]:
        return [Framework.parse(text) for text in self.against]

    @property
    def release(self) -> Version:
        """Its version without the local part, in which the variants of one release differ."""
        return Version(self.version.partition("+")[0])

    @property
    def own_version(self) -> str:
        """The version that the project gave it, before the variant was added."""
        added = Version(f"0+{self.variant}").local if self.against else None
        return self.version.removesuffix(added).rstrip("+.") if added else self.version


@dataclass(frozen=True)
class WheelFilter:
    words: str = ""
    distribution: str | None = None
    channel: str | None = None
    listed_only: bool = False
    before: int | None = None
    with_sdists: bool = False


def readable_wheels(who: Principal) -> SelectOfScalar[WheelRow]:
    query = select(WheelRow)
    if who.readable_projects is None:
        return query
    own = select(BuildRow.id).where(BuildRow.id == WheelRow.build_id, allowed_to(who, BuildRow.project_id))
    return query.where(own.exists())


def search_wheels(
    session: Session, who: Principal, wanted: WheelFilter, limit: int
) -> tuple[list[WheelRow], int | None]:
    """Return a page of wheels, newest first, and the next page's `before`.

    Each search word must match the file name, channel, variant or hash.
    """
    query = readable_wheels(who).where(col(WheelRow.rejected) == false(), col(WheelRow.removed_at).is_(None))
    query = query.where(~col(WheelRow.channel).startswith(OF_WHEELHOUSE), ~col(WheelRow.held))
    if not wanted.channel:  # a pull request or a fork can give its wheel any name
        of_fork = select(BuildRow.from_fork).where(BuildRow.id == WheelRow.build_id).scalar_subquery()
        query = query.where(~col(WheelRow.channel).startswith(f"{RefKind.PULL}/"), ~of_fork)
    query = query if wanted.with_sdists else query.where(col(WheelRow.filename).endswith(".whl"))
    query, position = containing_words(session, query, wanted.words)
    if who.readable_projects is not None and not wanted.distribution:
        names = session.exec(readable_names(who)).all()
        query = query.where(col(WheelRow.distribution).in_(names))  # an index then skips the other projects' wheels
    # Starting from the listings skips the wheels that a branch has replaced.
    place = ListingRow if wanted.listed_only else WheelRow
    if wanted.listed_only:
        query, position = query.join(ListingRow), col(ListingRow.wheel_id)
    if wanted.distribution:
        query = query.where(place.distribution == canonicalize_name(wanted.distribution))
    if wanted.channel:
        query = query.where(place.channel == wanted.channel)
    if wanted.before:
        query = query.where(position < wanted.before)
    rows = list(session.exec(query.order_by(position.desc()).limit(limit + 1)))
    return rows[:limit], rows[limit - 1].id if len(rows) > limit else None


def find_wheel(session: Session, who: Principal, wheel_id: int) -> WheelRow:
    row = (
        session.exec(readable_wheels(who).where(WheelRow.id == wheel_id, ~col(WheelRow.held))).first()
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
    if row.channel.startswith(OF_WHEELHOUSE):
        message = f"{row.filename} was built for a wheelhouse, whose index never changes."
        raise ConflictError("part-of-wheelhouse", message, "Delete the wheelhouse instead.")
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
                "tags": [] if row.is_sdist else sorted(map(str, parse_wheel_filename(row.filename)[3])),
                "index_url": base_url + index_path(row.channel, row.variant),
                "listed": not (row.unlisted_reason or row.removed_at)
                and (row.channel, row.variant, row.filename) in listed,
                **origins[row.build_id],
            }
        )
        for row in rows
    ]
