"""Walks over every stored secret, in the form that the database has it."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Column, ColumnElement, Connection, Table, select, tuple_, type_coerce
from sqlmodel import Session, SQLModel

from wheelyard.service.database.encryption.columns import Encrypted, secret_columns
from wheelyard.service.database.encryption.keys import key_id_of

_ROWS_AT_ONCE = 200


@dataclass(frozen=True)
class StoredSecret:
    connection: Connection
    column: Column[Any]
    kind: Encrypted
    primary_key: tuple[Any, ...]
    stored: Any

    @property
    def key_id(self) -> str | None:
        return key_id_of(self.stored)

    def describe(self) -> str:
        table = self.column.table
        name = self.connection.scalar(select(table.c.name).where(self._its_row)) if "name" in table.c else None
        return f"the {self.column.name} of {table.name} {name or '/'.join(map(str, self.primary_key))[:20]}"

    def store(self, value: Any) -> None:
        self.connection.execute(self.column.table.update().where(self._its_row).values({self.column: value}))

    def discard(self) -> None:
        rest = self.kind.public_part(self.stored)
        if rest is None and not self.column.nullable:
            self.connection.execute(self.column.table.delete().where(self._its_row))
        else:
            self.store(rest)

    @property
    def _its_row(self) -> ColumnElement[bool]:
        return tuple_(*self.column.table.primary_key) == self.primary_key


def tables_with_secrets() -> list[Table]:
    return [table for table in SQLModel.metadata.sorted_tables if secret_columns(table)]


def stored_secrets(transaction: Callable[[], AbstractContextManager[Session]]) -> Iterator[StoredSecret]:
    """Yield each secret inside a transaction. A new one starts every few rows, so other writers never wait long."""
    for table in tables_with_secrets():
        columns, primary_key = secret_columns(table), list(table.primary_key)
        raw = [type_coerce(column, kind.impl_instance) for column, kind in columns]
        query = first_page = select(*primary_key, *raw).order_by(*primary_key).limit(_ROWS_AT_ONCE)
        while True:
            with transaction() as session:
                rows = (connection := session.connection()).execute(query).all()
                for row in rows:
                    last, values = tuple(row[: len(primary_key)]), row[len(primary_key) :]
                    for (column, kind), stored in zip(columns, values, strict=True):
                        if kind.is_secret(stored):
                            yield StoredSecret(connection, column, kind, last, stored)
            if len(rows) < _ROWS_AT_ONCE:
                break
            query = first_page.where(tuple_(*primary_key) > last)
