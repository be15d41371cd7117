import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from sqlalchemy import URL, Connection, Engine, create_engine, inspect, make_url, text
from sqlalchemy.exc import ArgumentError
lazy from psycopg import ProgrammingError
lazy from psycopg.conninfo import make_conninfo

from captcha_server.db.schema import REVISION, pool_state
from captcha_server.db.sqlite import PatientConnection
from captcha_server.errors import CaptchaError, NoInstallError
from captcha_server.redaction import register_secret
from captcha_server.settings import Settings
lazy from captcha_server.db.migration import migrate

# Without these, a request would wait for minutes on a database host that has vanished.
_POSTGRESQL_TIMEOUTS = {"connect_timeout": "5", "tcp_user_timeout": "10000"}


def open_database(settings: Settings, *, create: bool = True) -> Engine:
    """Connect to the database, and migrate it if it needs that.

    Without `create`, a place that holds no install raises NoInstallError and is left as it was.
    """
    url = database_url(settings)
    if file := sqlite_file(url):
        _ensure_file(file, settings, create)
    engine = connect(url)
    try:
        revision = revision_of(engine)
        if revision is None and not create:
            raise _no_install(file or f"the PostgreSQL database {url.database!r}")
        settings.data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        if revision != REVISION:
            migrate(engine, settings.data_dir)
    except BaseException:
        engine.dispose()
        raise
    return engine


def sqlite_file(url: URL) -> Path | None:
    return Path(url.database) if url.get_backend_name() == "sqlite" and url.database else None


def _ensure_file(file: Path, settings: Settings, create: bool) -> None:
    try:
        file.stat()  # Unlike exists(), it tells a folder that is closed to this user from an empty one.
    except FileNotFoundError:
        if not create:
            raise _no_install(file) from None
        settings.data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        file.touch(mode=0o600)  # It holds every answer, and the folder may have been made by someone else.


def _no_install(place: Path | str) -> NoInstallError:
    return NoInstallError(
        f"There is no install at {place}. Check CAPTCHA_DATA_DIR and CAPTCHA_DATABASE_URL, or run `serve`."
    )


@contextmanager
def alone(engine: Engine, counted_as: str = "version", by: int = 0) -> Iterator[Connection]:
    """A transaction that runs alone among its kind, across all machines."""
    with engine.begin() as connection:
        connection.execute(pool_state.update().values({counted_as: pool_state.c[counted_as] + by}))
        yield connection


def changing_pool(engine: Engine) -> AbstractContextManager[Connection]:
    """One such, after which web workers reload the pool at once."""
    return alone(engine, "version", by=1)


def restocking(engine: Engine) -> AbstractContextManager[Connection]:
    """One such that only adds or replaces tiles, which a worker with a large pool may take in later."""
    return alone(engine, "restocks", by=1)


def database_url(settings: Settings) -> URL:
    if not settings.database_url:
        return URL.create("sqlite", database=str(settings.data_dir / "captcha.db"))
    try:
        url = make_url(_with_escaped_password(settings.database_url.strip()))
    except ArgumentError, ValueError:
        # The parser's own message can quote the password.
        raise CaptchaError("CAPTCHA_DATABASE_URL is not a database URL.") from None
    if url.get_backend_name() in ("postgres", "postgresql"):
        query = url.normalized_query
        for password in (url.password, *query.get("password", ()), *query.get("sslpassword", ())):
            register_secret(password)
        return url.set(drivername="postgresql+psycopg", query={**_POSTGRESQL_TIMEOUTS, **url.query})
    if url.get_backend_name() == "sqlite" and url.database not in (None, "", ":memory:"):
        return url
    raise CaptchaError("CAPTCHA_DATABASE_URL must name a PostgreSQL database or an SQLite file.")


def _with_escaped_password(url: str) -> str:
    """Escape each @ but the one before the host. SQLAlchemy would take part of a password for the host."""
    if url.startswith("sqlite"):
        return url
    address, *query = re.split(r"(?=\?\w+=)", url, maxsplit=1)
    credentials, at, place = address.rpartition("@")
    return credentials.replace("@", "%40") + at + place + "".join(query).replace("@", "%40")


def postgresql_conninfo(url: URL) -> str:
    """Spell a PostgreSQL URL as libpq's connection string, for code that connects without SQLAlchemy.

    libpq reads URLs by other rules than SQLAlchemy writes them, and quotes one that it rejects.
    """
    _, parameters = url.get_dialect()().create_connect_args(url)
    try:
        return make_conninfo(**parameters)
    except ProgrammingError:
        # The unknown name may be the tail of a password.
        raise CaptchaError(
            "CAPTCHA_DATABASE_URL has an option that PostgreSQL does not know. "
            "In a password, write ? as %3F and & as %26."
        ) from None


def connect(url: URL) -> Engine:
    options = {"hide_parameters": True, "pool_size": 8, "max_overflow": 8, "pool_use_lifo": True}
    if url.get_backend_name() == "sqlite":
        return create_engine(url, connect_args={"factory": PatientConnection}, **options)
    try:
        engine = create_engine(url, pool_pre_ping=True, **options)
    except ImportError as error:
        raise CaptchaError("PostgreSQL needs its driver: install with the [postgresql] extra.") from error
    postgresql_conninfo(url)  # It refuses an unknown option, which the driver would quote.
    return engine


def revision_of(engine: Engine) -> str | None:
    with engine.connect() as connection:
        if not inspect(connection).has_table("alembic_version"):
            return None
        revision: str | None = connection.scalar(text("SELECT version_num FROM alembic_version"))
        return revision
