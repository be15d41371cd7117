"""Writing and opening snapshots. One from an earlier release opens through the ordinary migrations."""

import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from enum import IntEnum
from pathlib import Path

from sqlalchemy import URL, ColumnElement, Connection, Engine, Table, select, text
from sqlalchemy.exc import DatabaseError

from captcha_server.db.engine import connect, revision_of
from captcha_server.db.schema import REVISION, metadata
from captcha_server.errors import CaptchaError, cause_of
lazy from captcha_server.db.migration import migrate

Selection = Mapping[Table, ColumnElement[bool]]

_ROWS_AT_ONCE = 500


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
    """The file appears whole or not at all, and replaces nothing but another of its kind."""
    if path.exists() and _kind_of(path) != kind:
        raise CaptchaError(
            f"{path} exists, and is not an earlier {kind.name.lower()} file. Choose another name."
        )
    if not path.parent.is_dir():
        raise CaptchaError(f"There is no folder {path.parent}.")
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".partial-") as folder:
        (partial := Path(folder, "snapshot")).touch(mode=0o600)
        with _sqlite(partial) as engine, engine.begin() as connection:
            connection.exec_driver_sql(f"PRAGMA application_id = {kind.value}")
            connection.exec_driver_sql("BEGIN")
            metadata.create_all(connection)
            connection.exec_driver_sql("CREATE TABLE alembic_version (version_num VARCHAR(32) PRIMARY KEY)")
            connection.execute(text("INSERT INTO alembic_version VALUES (:revision)"), {"revision": REVISION})
            copy_rows(origin, connection, selection)
        partial.replace(path)


@contextmanager
def open_snapshot(path: Path, kind: Kind, scratch: Path) -> Iterator[Connection]:
    """The file is only read. One that needs migrating is copied into the folder `scratch` first."""
    if (found := _kind_of(path)) != kind:
        hint = (
            {Kind.BACKUP: " `restore` takes it.", Kind.POOL: " `pool load` takes it."}[found] if found else ""
        )
        raise CaptchaError(f"{path} is not a {kind.name.lower()} file of captcha-server.{hint}")
    with _sqlite(path) as engine, tempfile.TemporaryDirectory(dir=scratch) as folder:
        _check_whole(engine, path)
        if revision_of(engine) != REVISION:
            with _sqlite(path := Path(shutil.copyfile(path, Path(folder, "snapshot")))) as copy:
                migrate(copy, Path(folder))
        with _sqlite(path) as current, current.connect() as connection:
            yield connection


def _kind_of(path: Path) -> Kind | None:
    with path.open("rb") as file:
        header = file.read(72)
    return next(
        (kind for kind in Kind if header.startswith(b"SQLite format 3") and header[68:] == kind.to_bytes(4)),
        None,
    )


def _check_whole(engine: Engine, path: Path) -> None:
    try:
        with engine.connect() as connection:
            verdict = connection.exec_driver_sql("PRAGMA quick_check(1)").scalar_one()
    except DatabaseError as error:
        verdict = cause_of(error)
    if verdict != "ok":
        raise CaptchaError(f"{path} is damaged or cut short: {verdict.splitlines()[-1]}.")


@contextmanager
def _sqlite(path: Path) -> Iterator[Engine]:
    engine = connect(URL.create("sqlite", database=str(path)))
    try:
        yield engine
    finally:
        engine.dispose()
