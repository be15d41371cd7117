"""The background generator: a Huey consumer that keeps every question stocked."""

import logging
import os

from huey import Huey, PostgresHuey, SqliteHuey, crontab
from sqlalchemy import Engine

from captcha_server.db import open_database
from captcha_server.db.schema import pool_state
from captcha_server.errors import CaptchaError
from captcha_server.pool.generator import Generator
from captcha_server.pool.status import describe_pool
from captcha_server.pool.turns import background_turn
from captcha_server.settings import Settings

log = logging.getLogger(__name__)


def create_schedule(engine: Engine, settings: Settings) -> Huey:
    """A queue with one job on it. The job makes a batch, and queues itself again while more is owed."""
    huey = _create_queue(engine, settings)
    generator = Generator(engine, settings)

    def stock() -> None:
        try:
            with background_turn(settings.data_dir):
                corpus = generator.choose_corpus()
                admitted = generator.run_batch(corpus)
        except Exception as error:
            log.error(
                "The generator tries again in a minute. %s",
                error,
                exc_info=not isinstance(error, CaptchaError),
            )
            _record_error(engine, str(error))
            return
        _record_error(engine, None)
        if admitted is not None:
            log.info("Admitted %d tiles. %s", admitted, describe_pool(engine, corpus))
            if not huey.pending_count():
                job()

    _record_error(engine, None)
    job = huey.periodic_task(crontab(minute="*"))(stock)
    job()
    return huey


def run_generator(settings: Settings) -> None:
    os.nice(10)  # Visitors come first on shared cores.
    create_schedule(open_database(settings), settings).create_consumer(max_delay=1).run()
    # The batch in hand is lost by design, and PyTorch can abort an ordinary exit in the middle of one.
    os._exit(0)


def _create_queue(engine: Engine, settings: Settings) -> Huey:
    if engine.dialect.name == "sqlite":
        return SqliteHuey("captcha", results=False, filename=str(settings.data_dir / "queue.db"))
    dsn = engine.url.set(drivername="postgresql").render_as_string(hide_password=False)
    return PostgresHuey("captcha", results=False, dsn=dsn)


def _record_error(engine: Engine, message: str | None) -> None:
    with engine.begin() as connection:
        connection.execute(pool_state.update().values(generator_error=message))
