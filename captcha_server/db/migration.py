from pathlib import Path

from alembic import command
from alembic.config import Config
from alembic.util import CommandError
from filelock import FileLock
from sqlalchemy import Engine, func, select

from captcha_server.errors import CaptchaError
from captcha_server.resources import MIGRATIONS

_ADVISORY_LOCK = 0xCA97C4A


def migrate(engine: Engine, data_dir: Path) -> None:
    """Bring the schema up to date in one transaction. Processes that start together take turns."""
    config = Config()
    config.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
    with FileLock(data_dir / "migration.lock"), engine.begin() as connection:
        if engine.dialect.name == "sqlite":
            connection.exec_driver_sql("PRAGMA journal_mode = WAL")
            connection.exec_driver_sql("BEGIN IMMEDIATE")  # Python's driver begins none for DDL.
        else:
            connection.execute(select(func.pg_advisory_xact_lock(_ADVISORY_LOCK)))
        config.attributes["connection"] = connection
        try:
            command.upgrade(config, "head")
        except CommandError as error:
            raise CaptchaError(
                f"The database comes from a newer release of captcha-server: {error}"
            ) from error
