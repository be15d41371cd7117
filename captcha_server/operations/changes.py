"""Who changed what."""

import time

from sqlalchemy import Engine

from captcha_server.db.schema import changes

COMMAND_LINE = "command line"
"""No user can have this name."""

_LONGEST = 500


def log_change(engine: Engine, author: str, text: str) -> None:
    with engine.begin() as connection:
        connection.execute(changes.insert().values(made_at=time.time(), author=author, text=text[:_LONGEST]))
