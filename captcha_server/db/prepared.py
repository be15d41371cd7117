"""Statements for the requests that every visitor makes, and for every picture of an import.

SQLAlchemy takes several times longer to run a statement than SQLite does. These are compiled once, and run on
the driver's own cursor. Values are the driver's, with no conversion.
"""

import threading
from collections.abc import Callable, Sequence
from typing import Any

from sqlalchemy import ClauseElement, Connection, Dialect, Engine, PoolProxiedConnection, exc
from sqlalchemy.dialects import sqlite

Values = dict[str, Any]

_MOST_CONNECTIONS, _SECONDS_TO_WAIT = 8, 30


class Autocommit:
    """Connections on which each statement is a transaction of its own.

    On PostgreSQL that saves the round trips of a ping, BEGIN and COMMIT. It also means that no row stays
    locked while its worker serves other requests, which would make all of a site's visitors wait in line.
    """

    def __init__(self, engine: Engine) -> None:
        self.engine, self.dialect = engine, engine.dialect
        self._idle: list[tuple[PoolProxiedConnection, Any]] = []
        self._room = threading.BoundedSemaphore(_MOST_CONNECTIONS)

    def rows(self, text: str, values: Values) -> Sequence[Any]:
        """Statements must be safe to run twice, since one that meets a lost connection is sent again."""
        if self._idle and self.dialect.name == "sqlite":  # The usual case, with no need of the semaphore.
            return self._on_any_connection(text, values)
        if not self._room.acquire(timeout=_SECONDS_TO_WAIT):
            raise exc.TimeoutError(f"No connection came free in {_SECONDS_TO_WAIT} seconds.")
        try:
            return self._on_any_connection(text, values)
        finally:
            self._room.release()

    def _on_any_connection(self, text: str, values: Values) -> Sequence[Any]:
        try:
            (connection, cursor), is_new = self._idle.pop(), False
        except IndexError:
            (connection, cursor), is_new = self._connect(), True
        try:
            rows: Sequence[Any] = cursor.execute(text, values).fetchall()
        except BaseException as error:
            is_lost = self.dialect.is_disconnect(error, cursor.connection, cursor)  # type: ignore[arg-type]
            connection.close()
            if is_new or not is_lost:
                raise
            return self._on_any_connection(text, values)
        if len(self._idle) < _MOST_CONNECTIONS:
            self._idle.append((connection, cursor))
        else:
            connection.close()
        return rows

    def _connect(self) -> tuple[PoolProxiedConnection, Any]:
        connection = self.engine.raw_connection()
        connection.detach()
        self.dialect.set_isolation_level(connection.dbapi_connection, "AUTOCOMMIT")  # type: ignore[arg-type]
        # As text, PostgreSQL would send pictures in hexadecimal.
        return connection, connection.cursor(**{} if self.dialect.name == "sqlite" else {"binary": True})


Database = Connection | Autocommit
"""On a Connection a statement is part of its transaction, which the caller commits."""


class Prepared:
    def __init__(self, build: Callable[[str], ClauseElement]) -> None:
        """`build` makes the statement for the named dialect."""
        self._build = build
        self._compiled: dict[str, tuple[str, Values]] = {}

    def rows(self, database: Database, values: Values | None = None) -> Sequence[Any]:
        text, fixed = self._for(database.dialect)
        values = fixed | (values or {})
        try:
            if isinstance(database, Autocommit):
                return database.rows(text, values)
            rows: Sequence[Any] = _cursor(database).execute(text, values).fetchall()
        except database.dialect.loaded_dbapi.Error as error:
            raise _wrapped(error, database.dialect) from error
        return rows

    def run_each(self, connection: Connection, rows: Sequence[Values]) -> None:
        text, fixed = self._for(connection.dialect)
        try:
            _cursor(connection).executemany(text, [fixed | row for row in rows])
        except connection.dialect.loaded_dbapi.Error as error:
            raise _wrapped(error, connection.dialect) from error

    def _for(self, dialect: Dialect) -> tuple[str, Values]:
        if dialect.name not in self._compiled:
            named = sqlite.dialect(paramstyle="named") if dialect.name == "sqlite" else dialect
            compiled = self._build(dialect.name).compile(dialect=named)
            fixed = {key: value for key, value in (compiled.params or {}).items() if value is not None}
            self._compiled[dialect.name] = str(compiled), fixed
        return self._compiled[dialect.name]


def _cursor(connection: Connection) -> Any:
    if not connection.in_transaction():
        connection.begin()
    return connection.connection.cursor()


def _wrapped(error: Exception, dialect: Dialect) -> Exception:
    return exc.DBAPIError.instance(None, None, error, dialect.loaded_dbapi.Error)
