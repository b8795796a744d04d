"""What outlives a removed project, and the work that its removal has left."""

from datetime import datetime

from sqlalchemy import Connection, event, func, select, update
from sqlmodel import Field, SQLModel, col

from wheelyard.service.database.tables.wheels import WheelRow


class RemovalRow(SQLModel, table=True):
    """A removed project. Its row in `project` stays, emptied and renamed, so that no later project gets its id."""

    __tablename__ = "removal"

    project_id: int = Field(foreign_key="project.id", primary_key=True, sa_column_kwargs={"autoincrement": False})
    name: str
    # No later wheel gets this id or a lower one. Only the highest of all rows counts.
    last_wheel_id: int = Field(index=True)
    finished_at: datetime | None = Field(default=None, index=True)


class RetiredFileRow(SQLModel, table=True):
    """A file name that a removed project published on an index. Only the same bytes can be published under it."""

    __tablename__ = "retired_file"

    filename: str = Field(primary_key=True)
    channel: str = Field(primary_key=True)
    variant: str = Field(primary_key=True)
    sha256: str


class ReservedNameRow(SQLModel, table=True):
    """A distribution name that a removed project owned. It is not passed on to the upstream index."""

    __tablename__ = "reserved_name"

    name: str = Field(primary_key=True)
    project_id: int = Field(foreign_key="project.id")


class FreedFileRow(SQLModel, table=True):
    """A stored file of a removed project, until it is deleted or found to be needed by something else."""

    __tablename__ = "freed_file"

    project_id: int = Field(foreign_key="project.id", primary_key=True)
    sha256: str = Field(primary_key=True)


@event.listens_for(WheelRow, "before_insert")
def _skip_ids_of_deleted_wheels(_mapper: object, connection: Connection, wheel: WheelRow) -> None:
    """SQLite would use them again, and a link or a script would then reach another project's wheel."""
    if connection.dialect.name != "sqlite" or wheel.id is not None:
        return
    last_id = col(RemovalRow.last_wheel_id)
    if highest := connection.execute(
        select(col(RemovalRow.project_id), last_id).order_by(last_id.desc()).limit(1)
    ).first():
        wheel.id = max(highest[1], connection.scalar(select(func.max(WheelRow.id))) or 0) + 1
        # One flush numbers all its wheels before it inserts any.
        connection.execute(
            update(RemovalRow).where(col(RemovalRow.project_id) == highest[0]).values(last_wheel_id=wheel.id)
        )
