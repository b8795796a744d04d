"""Deletes a removed project's rows, in short transactions.

It follows the foreign keys, so a new table that refers to a project, a build or a wheel needs no code here.
"""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from sqlalchemy import Column, ColumnElement, Table, delete, select, tuple_, update
from sqlalchemy.dialects import postgresql, sqlite
from sqlmodel import Session, SQLModel

from wheelyard.service.database.connection import Database
from wheelyard.service.database.space import writing_thriftily
from wheelyard.service.database.tables import DistributionRow, FreedFileRow, RetiredFileRow, WheelRow

# Their rows stay. A reference from one of them to a deleted row is set to null.
OUTLIVE_A_PROJECT = {"removal", "reserved_name", "freed_file"}

_ROWS_AT_ONCE = 200


def delete_rows(db: Database, project_id: int) -> Iterator[None]:
    """Yield after each transaction. It is safe to stop there, and to run twice at once."""
    tables, walk = SQLModel.metadata.tables, _Walk(db, project_id)
    names = select(tables["distribution"].c.name).where(tables["distribution"].c.project_id == project_id)
    yield from walk.delete(tables["listing"], tables["listing"].c.distribution.in_(names))  # pip notices these
    # Its names go last: until then, no other project can publish under them.
    last = {"build": 1, DistributionRow.__tablename__: 2}
    for column in sorted(references_to(tables["project"]), key=lambda column: last.get(column.table.name, 0)):
        if column.table.name not in OUTLIVE_A_PROJECT:
            yield from walk.delete(column.table, column == project_id)


def references_to(parent: Table) -> list[Column[Any]]:
    keys = (key for table in SQLModel.metadata.tables.values() for key in table.foreign_keys)
    return sorted((key.parent for key in keys if key.column.table is parent), key=str)


class _Walk:
    def __init__(self, db: Database, project_id: int) -> None:
        self._db = db
        self._project_id = project_id

    def delete(self, table: Table, chosen: ColumnElement[bool], above: Sequence[Table] = ()) -> Iterator[None]:
        """Delete the chosen rows, each after the rows that refer to it."""
        key = table.primary_key.columns.values()
        while rows := self._some(key, chosen):
            for column in references_to(table):
                referring = column.in_([row[0] for row in rows])
                if column.table.name in OUTLIVE_A_PROJECT or column.table in (table, *above):
                    with self._writing() as session:
                        session.execute(update(column.table).where(referring).values({column.name: None}))
                else:
                    yield from self.delete(column.table, referring, (table, *above))
            # With several columns, `chosen` lets SQLite use the table's index.
            these = key[0].in_([row[0] for row in rows]) if len(key) == 1 else tuple_(*key).in_(rows) & chosen
            with self._writing() as session:
                self._note_files(session, table, these)
                session.execute(delete(table).where(these))
            yield

    def _some(self, key: Sequence[Column[Any]], chosen: ColumnElement[bool]) -> list[tuple[Any, ...]]:
        with self._db.reading() as session:
            return list(map(tuple, session.execute(select(*key).where(chosen).limit(_ROWS_AT_ONCE))))

    @contextmanager
    def _writing(self) -> Iterator[Session]:
        with writing_thriftily(self._db) as session:
            session.connection()
            locked_at = time.monotonic()
            yield session
        time.sleep(time.monotonic() - locked_at)  # SQLite has no queue of writers, so leave them half of the time

    def _note_files(self, session: Session, table: Table, these: ColumnElement[bool]) -> None:
        """Record the published names and the stored files of rows that are about to go."""
        hashes: list[str] = []
        if table.name == "wheel":
            wheels = session.scalars(select(WheelRow).where(these)).all()
            published = (wheel for wheel in wheels if wheel.unlisted_reason is None)
            _add_new(
                session,
                RetiredFileRow,
                [each.model_dump(include=set(RetiredFileRow.model_fields)) for each in published],
            )
            hashes = [sha256 for wheel in wheels for sha256 in wheel.files]
        elif table.name == "build":
            hashes = list(filter(None, session.scalars(select(table.c.bundle_sha256).where(these))))
        _add_new(session, FreedFileRow, [{"project_id": self._project_id, "sha256": each} for each in hashes])


def _add_new(session: Session, kind: type[SQLModel], rows: list[dict[str, Any]]) -> None:
    if rows:
        insert = sqlite.insert if session.get_bind().dialect.name == "sqlite" else postgresql.insert
        session.connection().execute(insert(kind).on_conflict_do_nothing(), rows)
