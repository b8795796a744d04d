"""The page of a distribution that was built here. This is the service's most frequent request."""

from functools import cache
from typing import Any

from sqlalchemy import Select, bindparam, select
from sqlmodel import SQLModel, col

from wheelyard.service.access.principals import Principal
from wheelyard.service.api.index import pages
from wheelyard.service.database.connection import Database
from wheelyard.service.database.tables import BuildRow, ListingRow, WheelRow


def own_page(
    db: Database, who: Principal, channel: str, variant: str, name: str, root: str, media_type: str
) -> str | None:
    """Return None if the index offers no file of this name that the caller may read."""
    projects, as_json = who.readable_projects, media_type == pages.JSON
    query = _listed_files(pages.JSON_COLUMNS if as_json else pages.HTML_COLUMNS, projects is not None)
    wanted = {"channel": channel, "variant": variant, "name": name, "projects": list(projects or ())}
    with db.engine.connect() as connection:
        rows = connection.execute(query, wanted).all()
    return (pages.json_page if as_json else pages.html_page)(name, rows, root) if rows else None


@cache
def _listed_files(columns: tuple[str, ...], of_some_projects: bool) -> Select[*tuple[Any, ...]]:
    """Made once, since making a query takes longer than running it."""
    wheel, listing = (SQLModel.metadata.tables[str(row.__tablename__)] for row in (WheelRow, ListingRow))
    query = (
        select(*(wheel.c[name] for name in columns))
        .join_from(wheel, listing)
        .where(listing.c.channel == bindparam("channel"), listing.c.variant == bindparam("variant"))
        .where(listing.c.distribution == bindparam("name"))
        .order_by(wheel.c.id)
    )
    if not of_some_projects:
        return query
    readable = col(BuildRow.project_id).in_(bindparam("projects", expanding=True))
    return query.where(select(col(BuildRow.id)).where(wheel.c.build_id == BuildRow.id, readable).exists())
