"""Writing and opening snapshots. One from an earlier release opens through the ordinary migrations."""

import os
import sqlite3
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from enum import IntEnum
from pathlib import Path
from typing import cast

from sqlalchemy import URL, ColumnElement, Connection, Engine, Table, select, text
from sqlalchemy.exc import DBAPIError

from captcha_server.db.damage import check_integrity, find_damage
from captcha_server.db.engine import connect, revision_of, sqlite_file
from captcha_server.db.schema import REVISION, metadata
from captcha_server.errors import CaptchaError, DamageError, first_line
from captcha_server.operations.checksums import append_checksum, has_checksum, matches_checksum
from captcha_server.operations.contents import find_damaged_content
from captcha_server.operations.staging import put_in_place, staging_folder
lazy from captcha_server.db.migration import migrate

Selection = Mapping[Table, ColumnElement[bool]]

_ROWS_AT_ONCE = 500
_FORMAT = 1  # As SQLite's user version. Files of format 0 have no checksum.
_FAULTS_OF_THE_MACHINE = ("SQLITE_FULL", "SQLITE_IOERR", "SQLITE_CANTOPEN")


class Kind(IntEnum):
    """As SQLite's application id."""

    BACKUP = 0xCA97B
    POOL = 0xCA97F


@contextmanager
def frozen(engine: Engine) -> Iterator[Connection]:
    """A connection that sees the database as it is now, whatever others write meanwhile."""
    with engine.connect() as connection:
        if engine.dialect.name == "sqlite":
            connection.exec_driver_sql("BEGIN")
        else:
            connection.execution_options(isolation_level="REPEATABLE READ")
        yield connection


def copy_rows(origin: Connection, destination: Connection, selection: Selection) -> None:
    for table in filter(selection.__contains__, metadata.sorted_tables):
        query = select(table).where(selection[table]).execution_options(yield_per=_ROWS_AT_ONCE)
        for rows in origin.execute(query).mappings().partitions():
            destination.execute(table.insert(), [dict(row) for row in rows])


def write_snapshot(origin: Connection, selection: Selection, kind: Kind, path: Path) -> None:
    """Write the selected rows. The file appears whole, and replaces nothing but another of its kind."""
    if path.exists() and _kind_of(path) != kind:
        raise CaptchaError(
            f"{path} exists, and is not an earlier {kind.name.lower()} file. Choose another name."
        )
    if not path.parent.is_dir():
        raise CaptchaError(f"There is no folder {path.parent}.")
    if not os.access(path.parent, os.W_OK):
        raise CaptchaError(f"The folder {path.parent} is read-only for this user.")
    if (file := sqlite_file(origin.engine.url)) and (damage := find_damage(file)):
        raise DamageError(damage)
    path = path.resolve()  # A link keeps pointing to the newest file.
    with staging_folder(path.parent) as folder:
        (staged := folder / "snapshot").touch(mode=0o600)
        with _connected(staged) as connection:
            connection.exec_driver_sql(f"PRAGMA application_id = {kind.value}")
            connection.exec_driver_sql(f"PRAGMA user_version = {_FORMAT}")
            connection.exec_driver_sql("BEGIN")
            metadata.create_all(connection)
            connection.exec_driver_sql("CREATE TABLE alembic_version (version_num VARCHAR(32) PRIMARY KEY)")
            connection.execute(text("INSERT INTO alembic_version VALUES (:revision)"), {"revision": REVISION})
            try:
                copy_rows(origin, connection, selection)
            except ValueError as error:
                raise DamageError(f"a row is unreadable ({first_line(error)})") from error
            connection.commit()
            damage = find_damaged_content(connection)
        if damage and path.exists():
            raise DamageError(f"{damage}, so {path} was not replaced")
        append_checksum(staged)
        put_in_place(staged, path)
    if damage:
        raise DamageError(f"{damage}, and is so in {path} too")


@contextmanager
def open_snapshot(path: Path, kind: Kind, data_dir: Path) -> Iterator[Connection]:
    """Check a file and open it, without writing to it or beside it.

    One that needs migrating is copied first, into the data folder if that exists.
    """
    is_checksummed = _check_file(path, kind)
    with ExitStack() as stack:
        try:
            connection = stack.enter_context(_connected(path, read_only=True))
            if not is_checksummed:
                _check_pages(connection, path)
            if revision_of(connection.engine) != REVISION:
                scratch = data_dir if data_dir.is_dir() else Path(tempfile.gettempdir())
                copy = _migrated_copy(path, stack.enter_context(staging_folder(scratch)))
                connection = stack.enter_context(_connected(copy, read_only=True))
            if not is_checksummed and (damage := find_damaged_content(connection)):
                raise _damaged(path, damage)
        except DBAPIError as error:
            if getattr(error.orig, "sqlite_errorname", "").startswith(_FAULTS_OF_THE_MACHINE):
                raise
            raise _damaged(path, first_line(error.orig)) from error
        except (UnicodeDecodeError, sqlite3.DatabaseError) as error:
            raise _damaged(path, "its schema is unreadable") from error
        yield connection


def _check_file(path: Path, kind: Kind) -> bool:
    """Refuse a file of another kind, or one that fails its checksum. Returns whether it has a checksum."""
    if (is_checksummed := has_checksum(path)) and not matches_checksum(path):
        raise _damaged(path, "it does not match its checksum")
    if (found := _kind_of(path)) != kind:
        hint = (
            {Kind.BACKUP: " `restore` takes it.", Kind.POOL: " `pool load` takes it."}[found] if found else ""
        )
        raise CaptchaError(f"{path} is not a {kind.name.lower()} file of captcha-server.{hint}")
    return is_checksummed


def _check_pages(connection: Connection, path: Path) -> None:
    """Check a file that has no checksum. Its header and its length must both say that it never had one."""
    version, pages, page_size = (
        connection.exec_driver_sql(f"PRAGMA {name}").scalar_one()
        for name in ("user_version", "page_count", "page_size")
    )
    if version or path.stat().st_size != pages * page_size:
        raise _damaged(path, "its checksum is missing")
    if damage := check_integrity(cast(sqlite3.Connection, connection.connection.driver_connection)):
        raise _damaged(path, damage)


def _damaged(path: Path, fault: str) -> CaptchaError:
    return CaptchaError(f"{path} is damaged or cut short: {fault}.")


def _migrated_copy(path: Path, folder: Path) -> Path:
    engine = connect(URL.create("sqlite", database=str(copy := path.copy(folder / "snapshot"))))
    try:
        migrate(engine, folder)
    finally:
        engine.dispose()
    return copy


def _kind_of(path: Path) -> Kind | None:
    with path.open("rb") as file:
        header = file.read(72)
    return next(
        (kind for kind in Kind if header.startswith(b"SQLite format 3") and header[68:] == kind.to_bytes(4)),
        None,
    )


@contextmanager
def _connected(path: Path, *, read_only: bool = False) -> Iterator[Connection]:
    # SQLite takes no lock on an immutable file, and makes no journal beside it.
    query = {"uri": "true", "immutable": "1", "mode": "ro"} if read_only else {"uri": "true"}
    engine = connect(URL.create("sqlite", database=path.absolute().as_uri(), query=query))
    try:
        with engine.connect() as connection:
            yield connection
    finally:
        engine.dispose()
