"""Statements for the requests that every visitor makes, and for every picture of an import.

SQLAlchemy takes several times longer to run a statement than SQLite does. These are compiled once, and run on
the driver's own cursor, inside the connection's transaction. Values are the driver's, with no conversion.
"""

from collections.abc import Callable, Sequence
from typing import Any

from sqlalchemy import ClauseElement, Connection
from sqlalchemy.dialects import sqlite
from sqlalchemy.exc import DBAPIError

Values = dict[str, Any]


class Prepared:
    def __init__(self, build: Callable[[str], ClauseElement]) -> None:
        """`build` makes the statement for the named dialect."""
        self._build = build
        self._compiled: dict[str, tuple[str, Values]] = {}

    def rows(self, connection: Connection, values: Values | None = None) -> Sequence[Any]:
        return self._run(
            connection, lambda cursor, text, fixed: cursor.execute(text, fixed | (values or {})).fetchall()
        )

    def run_each(self, connection: Connection, rows: Sequence[Values]) -> None:
        self._run(
            connection, lambda cursor, text, fixed: cursor.executemany(text, [fixed | row for row in rows])
        )

    def _run(
        self, connection: Connection, action: Callable[[Any, str, Values], Sequence[Any]]
    ) -> Sequence[Any]:
        dialect = connection.dialect
        if dialect.name not in self._compiled:
            named = sqlite.dialect(paramstyle="named") if dialect.name == "sqlite" else dialect
            compiled = self._build(dialect.name).compile(dialect=named)
            fixed = {key: value for key, value in (compiled.params or {}).items() if value is not None}
            self._compiled[dialect.name] = str(compiled), fixed
        if not connection.in_transaction():
            connection.begin()
        try:
            return action(connection.connection.cursor(), *self._compiled[dialect.name])
        except dialect.loaded_dbapi.Error as error:
            raise DBAPIError.instance(None, None, error, dialect.loaded_dbapi.Error) from error
