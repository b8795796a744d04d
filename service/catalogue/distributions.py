"""Lists distributions, and the channels that offer each."""

from sqlmodel import Session, col, select
from sqlmodel.sql.expression import SelectOfScalar

from wheelyard.core.channels import RELEASE
from wheelyard.service.access.principals import Principal
from wheelyard.service.access.project_lookup import allowed_to
from wheelyard.service.database.queries import NamePage
from wheelyard.service.database.summaries import ShelfRow
from wheelyard.service.database.tables import DistributionRow

_MOST_SHELVES = 24


def readable_names(who: Principal) -> SelectOfScalar[str]:
    return select(DistributionRow.name).where(allowed_to(who, DistributionRow.project_id))


def list_distributions(session: Session, who: Principal, page: NamePage) -> tuple[list[str], str | None]:
    return page.read(session, readable_names(who), DistributionRow.name)


def names_on_index(session: Session, who: Principal, channel: str, variant: str) -> list[str]:
    query = select(ShelfRow.distribution).where(ShelfRow.channel == channel, ShelfRow.variant == variant)
    if who.readable_projects is not None:
        query = query.where(col(ShelfRow.distribution).in_(readable_names(who)))
    return list(session.exec(query.order_by(ShelfRow.distribution)))


def channels_of(session: Session, who: Principal, name: str, wanted: str = "") -> tuple[list[str], bool]:
    """Return the channels that offer the distribution, and whether older ones are left out.

    The release channel is first, then those that were published to last. `wanted` is never left out.
    """
    if session.exec(readable_names(who).where(DistributionRow.name == name)).first() is None:
        return [], False
    shelves = select(ShelfRow.channel).where(ShelfRow.distribution == name)
    recent = session.exec(shelves.order_by(col(ShelfRow.latest_wheel).desc()).limit(_MOST_SHELVES + 1)).all()
    named = session.exec(shelves.where(col(ShelfRow.channel).in_((RELEASE, wanted)))).all()
    channels = dict.fromkeys([*recent[:_MOST_SHELVES], *named])
    return sorted(channels, key=lambda channel: channel != RELEASE), len(recent) > _MOST_SHELVES
