"""Finds wheels by words of their file name, channel, variant or hash."""

import re
from string import hexdigits
from typing import Any

from sqlalchemy import column, inspect, table
from sqlmodel import Session, and_, col, func, or_
from sqlmodel.sql.expression import SelectOfScalar

from wheelyard.service.database.summaries import WHEEL_SEARCH
from wheelyard.service.database.tables import WheelRow

_MOST_WORDS = 8
_SHORTEST_HASH = 8
_TRIGRAM = 3
_INDEX = table(WHEEL_SEARCH, column("rowid"), column("words"))


def _as_in_variants(text: str) -> str:
    """Spell `CUDA 12.8` as `cu128`, and `torch==2.11` as `torch2.11`."""
    text = re.sub(r"\bcuda ?([0-9]{1,2})\.([0-9])\b", r"cu\1\2", text.replace("·", " "))
    return re.sub(r"(?<=[a-z0-9])==(?=[0-9])", "", text)


def containing_words(
    session: Session, query: SelectOfScalar[WheelRow], text: str
) -> tuple[SelectOfScalar[WheelRow], Any]:
    """Narrow `query` to the wheels that match every word. Also return the id column that is quick to page by."""
    indexed = []
    for word in _as_in_variants(text.lower()).split()[:_MOST_WORDS]:
        spellings = {word, word.replace("-", "_"), f"cp{word.replace('.', '')}"}
        in_name = (func.lower(WheelRow.filename).contains(spelling, autoescape=True) for spelling in sorted(spellings))
        in_channel = func.lower(WheelRow.channel).contains(word, autoescape=True)
        in_hash = and_(len(word) >= _SHORTEST_HASH, col(WheelRow.sha256).startswith(word, autoescape=True))
        in_variant = ("-" + col(WheelRow.variant) + "-").contains(f"-{word}-", autoescape=True)
        query = query.where(or_(*in_name, in_channel, in_hash, in_variant))
        if set(word) <= set(hexdigits):
            spellings.add(word[:_SHORTEST_HASH])
        if min(map(len, spellings)) >= _TRIGRAM and word.isprintable():
            phrases = ('"{}"'.format(spelling.replace('"', '""')) for spelling in spellings)
            indexed.append(f"({' OR '.join(phrases)})")
    if not indexed or not inspect(session.connection()).has_table(WHEEL_SEARCH):
        return query, col(WheelRow.id)
    # The index only proposes wheels: the conditions above decide. With `+ 0`, SQLite has to start from the index.
    found = query.join(_INDEX, _INDEX.c.rowid + 0 == WheelRow.id).where(_INDEX.c.words.match(" AND ".join(indexed)))
    return found, _INDEX.c.rowid
