"""Parts of queries whose cost does not grow with the tables."""

from difflib import get_close_matches
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, Field
from sqlalchemy import Select
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.compiler import SQLCompiler
from sqlalchemy.sql.functions import FunctionElement
from sqlmodel import Session, func
from sqlmodel.sql.expression import SelectOfScalar

from wheelyard.core.errors import list_choices

T = TypeVar("T")

_NEIGHBOURS = 20

PageSize = Annotated[int, Field(ge=1, le=200)]


class NamePage(BaseModel, frozen=True):
    """A page of a list that is sorted by name."""

    q: str = Field(default="", max_length=200, description="Words that the name must contain.")
    after: str = Field(default="", max_length=200, description="The previous page's `next_after`.")
    limit: PageSize | None = Field(default=None, description="By default, the whole list.")

    def read(self, session: Session, query: SelectOfScalar[T], name: Any) -> tuple[list[T], str | None]:
        """Return the page of what `query` selects, and the next page's `after`."""
        words = (func.lower(name).contains(word, autoescape=True) for word in self.q.lower().split()[:8])
        query = query.where(name > self.after, *words).order_by(name).limit(self.limit and self.limit + 1)
        rows = session.execute(query.add_columns(name.label("page_key"))).all()
        page = rows[: self.limit]
        return [row[0] for row in page], page[-1][1] if len(rows) > len(page) else None


def list_names_near(session: Session, names: SelectOfScalar[str], typed: str) -> str:
    """Name some of the choices for a mistyped name. In a long list, only its neighbours are considered."""
    [name], typed = names.selected_columns, "".join(filter(str.isprintable, typed[:80]))
    before = session.exec(names.where(name < typed).order_by(name.desc()).limit(_NEIGHBOURS + 1)).all()
    after = session.exec(names.where(name >= typed).order_by(name).limit(_NEIGHBOURS + 1)).all()
    near = [*reversed(before), *after]
    if max(len(before), len(after)) <= _NEIGHBOURS:
        return list_choices(near, typed)
    return f"{', '.join(get_close_matches(typed, near, cutoff=0))} and others"


class IsAmong(FunctionElement[bool]):
    """`column IN (query)`, as the condition of a join with the first few rows that belong to each outer row."""

    inherit_cache = True

    def __init__(self, column: Any, query: Select[Any]) -> None:
        super().__init__(column, query.scalar_subquery())


@compiles(IsAmong)
def _compile_among(element: IsAmong, compiler: SQLCompiler, **options: Any) -> str:
    column, query = (compiler.process(part, **options) for part in element.clauses)
    # With IN, PostgreSQL would run the query for every row of the table, and not look its results up.
    return f"{column} = ANY(ARRAY{query})" if compiler.dialect.name == "postgresql" else f"{column} IN {query}"
