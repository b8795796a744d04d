"""Tables that summarise others, so that no request has to read a whole table.

Triggers keep them current, whoever writes; Python only reads them. The triggers are in the migration `summaries`.
On SQLite, a migration that copies a table drops its triggers, and must create them again.
"""

from datetime import datetime

from sqlalchemy import BigInteger, Double, Index
from sqlmodel import Field, Session, SQLModel

from wheelyard.service.database import tables  # noqa: F401  (it names the constraints)

STEP_PREFIX = "step "
# A full-text index of wheels, by trigram. Only SQLite has it, from 3.34 on.
WHEEL_SEARCH = "wheel_search"


class TotalRow(SQLModel, table=True):
    """A sum over the whole service: `queued`, `attempts`, `log bytes`, `wheel bytes`, or `step` and a step's name."""

    __tablename__ = "total"

    name: str = Field(primary_key=True)
    amount: int = Field(sa_type=BigInteger)
    seconds: float = Field(sa_type=Double)

    @classmethod
    def amount_of(cls, session: Session, name: str) -> int:
        return row.amount if (row := session.get(cls, name)) else 0


class BuildCountRow(SQLModel, table=True):
    """How many of a project's builds have a status. Every project has at least the row for `queued`."""

    __tablename__ = "build_count"

    project_id: int = Field(primary_key=True)
    status: str = Field(primary_key=True)
    builds: int
    # Higher than any other row's when this one changes, so that a reader can ask what is new.
    revision: int = Field(sa_type=BigInteger, index=True)


class LaneRow(SQLModel, table=True):
    """The queued builds of one project and priority that suit the same workers. They start in order of id."""

    __tablename__ = "lane"
    __table_args__ = (
        Index(None, "project_id", "precedence", "needs", "preference", "waits_for", unique=True),
        Index(None, "precedence", "last_turn_at", "first_build"),
    )

    id: int = Field(default=None, primary_key=True)
    project_id: int
    # The priority, negated: the lowest goes first.
    precedence: int
    # The builds' `needs`, as JSON.
    needs: str
    # All else that decides between workers: the task, CPU or GPU, and where a wheel to verify was built.
    preference: str
    # 0 if they wait for no build.
    waits_for: int = Field(index=True)
    # The project's, or 1970 if it has had no turn.
    last_turn_at: datetime
    first_build: int
    size: int


class LanePlaceRow(SQLModel, table=True):
    __tablename__ = "lane_place"
    __table_args__ = (Index(None, "lane_id", "build_id"),)

    build_id: int = Field(primary_key=True, sa_column_kwargs={"autoincrement": False})
    lane_id: int


class ShelfRow(SQLModel, table=True):
    """The listings of one distribution on one index."""

    __tablename__ = "shelf"
    __table_args__ = (Index(None, "distribution", "latest_wheel"), Index(None, "channel", "variant", "distribution"))

    distribution: str = Field(primary_key=True)
    channel: str = Field(primary_key=True)
    variant: str = Field(primary_key=True)
    listings: int
    latest_wheel: int


SUMMARY_TABLES = {str(row.__tablename__) for row in (TotalRow, BuildCountRow, LaneRow, LanePlaceRow, ShelfRow)}
