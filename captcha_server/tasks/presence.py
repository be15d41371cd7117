"""Which generators are running, on what, and how fast."""

import socket
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from sqlalchemy import Connection, Engine, Row, select

from captcha_server.db.schema import generators
from captcha_server.db.upserts import upsert
from captcha_server.pool.leases import renewing
from captcha_server.settings import Settings

_SILENT_SECONDS = 30


def report_presence(engine: Engine, settings: Settings, **news: Any) -> None:
    with engine.begin() as connection:
        connection.execute(
            upsert(connection, generators, {"name": _name(settings)}, {"seen_at": time.time(), **news})
        )


@contextmanager
def present(engine: Engine, settings: Settings) -> Iterator[None]:
    with engine.begin() as connection:
        connection.execute(generators.delete().where(generators.c.seen_at < time.time() - 24 * 3600))
    report_presence(engine, settings)
    this = generators.update().where(generators.c.name == _name(settings))
    with renewing(engine, lambda: this.values(seen_at=time.time())):
        yield


def _name(settings: Settings) -> str:
    return f"{socket.gethostname()} {settings.device}".removesuffix(" auto")


def running_generators(connection: Connection) -> Sequence[Row[*tuple[Any, ...]]]:
    alive = generators.c.seen_at > time.time() - _SILENT_SECONDS
    return connection.execute(select(generators).where(alive).order_by(generators.c.name)).all()
