"""The Huey queue. Its one task tells a generator to look in the database for what is owed."""

import logging
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from huey import Huey, PostgresHuey, SqliteHuey
from sqlalchemy import Engine

from captcha_server.db import alone
from captcha_server.db.damage import empty_if_damaged
from captcha_server.db.engine import postgresql_conninfo
from captcha_server.errors import first_line, is_damage
from captcha_server.settings import Settings

_MOST_PENDING = 8  # Enough to wake several generators, and a bound while none runs.

log = logging.getLogger(__name__)


class Queue:
    def __init__(self, engine: Engine, settings: Settings, work: Callable[[], bool] = lambda: False) -> None:
        """`work` does one piece of work, and says whether there may be more."""
        self.huey, self._failure = _connect(engine, settings), engine.dialect.loaded_dbapi.Error

        def look_for_work() -> None:
            if work():
                self.wake()  # An idle generator can help, and will wake the next.
                while work():
                    pass

        # Every generator's clock ticks once a minute, but no tick is queued behind another.
        self._task = self.huey.periodic_task(lambda _: self._has_room(1))(look_for_work)

    def wake(self) -> None:
        """A call that is lost costs a minute at most, so it fails nobody's request."""
        try:
            if self._has_room(_MOST_PENDING):
                self._task()
        except self._failure as error:
            log.warning("The queue is unavailable: %s", first_line(error))
            self._recover_from(error)

    def wake_after(self, seconds: float) -> None:
        self._task.schedule(delay=seconds)

    def _has_room(self, most: int) -> bool:
        try:
            return bool(self.huey.pending_count() < most)
        except self._failure as error:
            self._recover_from(error)
            return True  # Huey connects anew for the next call.

    def _recover_from(self, error: BaseException) -> None:
        if is_damage(error) and isinstance(self.huey, SqliteHuey):
            with suppress(self._failure):
                _empty_if_damaged(Path(self.huey.storage.filename))
                self.huey.storage.initialize_schema()


def _connect(engine: Engine, settings: Settings) -> Huey:
    with alone(engine):  # Processes that create Huey's tables at once would collide.
        if engine.dialect.name == "sqlite":
            _empty_if_damaged(file := settings.data_dir / "queue.db")
            return SqliteHuey("captcha", results=False, filename=str(file))
        return PostgresHuey("captcha", results=False, dsn=postgresql_conninfo(engine.url))


def _empty_if_damaged(file: Path) -> None:
    """The queue holds only calls to look for work, so nothing is lost."""
    if damage := empty_if_damaged(file):
        log.warning("%s was damaged (%s), and has been emptied.", file, damage)
