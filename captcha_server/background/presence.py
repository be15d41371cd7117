"""Which generators are running, on what, and how fast."""

import socket
import time
from collections.abc import Sequence
from typing import Any

from sqlalchemy import Connection, Engine, Row, select

from captcha_server.db.schema import generators
from captcha_server.db.upserts import upsert
from captcha_server.settings import Settings

_SILENT_SECONDS = 150  # An idle generator looks for work once a minute.


def report_presence(engine: Engine, settings: Settings, **news: Any) -> None:
    name = {"name": f"{socket.gethostname()} {settings.device}".removesuffix(" auto")}
    with engine.begin() as connection:
        connection.execute(upsert(connection, generators, name, {"seen_at": time.time(), **news}))


def running_generators(connection: Connection) -> Sequence[Row[*tuple[Any, ...]]]:
    alive = generators.c.seen_at > time.time() - _SILENT_SECONDS
    return connection.execute(select(generators).where(alive).order_by(generators.c.name)).all()
