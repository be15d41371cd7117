"""SQLite connections that wait for the write lock in Python.

SQLite's own busy timeout sleeps in C, which would stop a gevent worker and all its other requests.
"""

import sqlite3
import time
from collections.abc import Callable
from typing import Any, Self

_SECONDS_TO_WAIT = 30
_FIRST_PAUSE, _LONGEST_PAUSE = 0.001, 0.05
_PRAGMAS = (
    "foreign_keys = ON",
    "synchronous = NORMAL",
    "journal_size_limit = 67108864",
    "wal_autocheckpoint = 4000",  # A checkpoint waits for the disk twice, and its worker's requests with it.
)


def _when_unlocked[Result](statement: Callable[..., Result], *arguments: Any) -> Result:
    """A statement that SQLite refuses as busy has changed nothing, so it can simply be run again."""
    pause, deadline = _FIRST_PAUSE, time.monotonic() + _SECONDS_TO_WAIT
    while True:
        try:
            return statement(*arguments)
        except sqlite3.OperationalError as error:
            is_busy = error.sqlite_errorcode in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_BUSY_RECOVERY)
            if not is_busy or time.monotonic() > deadline:
                raise
        time.sleep(pause)
        pause = min(2 * pause, _LONGEST_PAUSE)


class _PatientCursor(sqlite3.Cursor):
    def execute(self, sql: str, parameters: Any = (), /) -> Self:
        return _when_unlocked(super().execute, sql, parameters)

    def executemany(self, sql: str, rows: Any, /) -> Self:
        """Only the first row can meet the lock, since the transaction holds it from then on."""
        return _when_unlocked(super().executemany, sql, list(rows))


class PatientConnection(sqlite3.Connection):
    def __init__(self, database: str, **options: Any) -> None:
        options["timeout"] = 0
        super().__init__(database, **options)
        for pragma in _PRAGMAS:
            self.cursor().execute(f"PRAGMA {pragma}")

    def cursor(self, factory: Any = _PatientCursor) -> Any:
        return super().cursor(factory)

    def commit(self) -> None:
        _when_unlocked(super().commit)
