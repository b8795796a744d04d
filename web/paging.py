"""The dashboard's lists that are sorted by name."""

from typing import Annotated

from fastapi import Depends, Query

from wheelyard.service.database.queries import NamePage

# Also the most choices that a form offers in a menu. With more, the name is typed.
FIRST_PAGE = NamePage(limit=50)

_Text = Annotated[str, Query(max_length=200)]


async def _page(q: _Text = "", after: _Text = "") -> NamePage:
    return NamePage(q=q, after=after, limit=FIRST_PAGE.limit)


PageDep = Annotated[NamePage, Depends(_page)]
