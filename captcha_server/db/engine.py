import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager

from sqlalchemy import URL, Connection, Engine, create_engine, event, inspect, make_url, text
from sqlalchemy.exc import ArgumentError

from captcha_server.db.schema import REVISION, pool_state
from captcha_server.errors import CaptchaError
from captcha_server.settings import Settings


def open_database(settings: Settings) -> Engine:
    """Connect, creating and migrating the database if it needs that."""
    settings.data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
    engine = _create_engine(_database_url(settings))
    if _revision(engine) != REVISION:
        from captcha_server.db.migration import migrate

        migrate(engine, settings.data_dir)
    return engine


@contextmanager
def changing_pool(engine: Engine) -> Iterator[Connection]:
    """A transaction that runs alone among its kind, and makes web workers reload the pool."""
    with engine.begin() as connection:
        connection.execute(pool_state.update().values(version=pool_state.c.version + 1))
        yield connection


def _database_url(settings: Settings) -> URL:
    if not settings.database_url:
        path = settings.data_dir / "captcha.db"
        path.touch(mode=0o600)  # It holds every answer, and the folder may have been made by someone else.
        return URL.create("sqlite", database=str(path))
    try:
        url = make_url(settings.database_url)
    except (ArgumentError, ValueError) as error:
        raise CaptchaError("CAPTCHA_DATABASE_URL is not a database URL.") from error
    if url.get_backend_name() in ("postgres", "postgresql"):
        return url.set(drivername="postgresql+psycopg")
    if url.get_backend_name() == "sqlite" and url.database not in (None, "", ":memory:"):
        return url
    raise CaptchaError("CAPTCHA_DATABASE_URL must name a PostgreSQL database or an SQLite file.")


def _create_engine(url: URL) -> Engine:
    if url.get_backend_name() == "sqlite":
        engine = create_engine(url, hide_parameters=True, connect_args={"timeout": 30})
        event.listen(engine, "connect", _configure_sqlite)
        return engine
    try:
        return create_engine(url, hide_parameters=True, pool_pre_ping=True)
    except ImportError as error:
        raise CaptchaError("PostgreSQL needs its driver: install with the [postgresql] extra.") from error


def _configure_sqlite(connection: sqlite3.Connection, _: object) -> None:
    connection.executescript("PRAGMA foreign_keys = ON; PRAGMA synchronous = NORMAL")


def _revision(engine: Engine) -> str | None:
    with engine.connect() as connection:
        if not inspect(connection).has_table("alembic_version"):
            return None
        revision: str | None = connection.scalar(text("SELECT version_num FROM alembic_version"))
        return revision
