"""The Huey queue. Its one task tells a generator to look in the database for what is owed."""

from collections.abc import Callable

from huey import Huey, PostgresHuey, SqliteHuey, crontab
from sqlalchemy import Engine

from captcha_server.settings import Settings

_MOST_PENDING = 8  # Enough to wake several generators, and a bound while none runs.


class Queue:
    def __init__(self, engine: Engine, settings: Settings, work: Callable[[], bool] = lambda: False) -> None:
        """`work` does one piece of work, and says whether there may be more."""
        self.huey = _connect(engine, settings)

        def look_for_work() -> None:
            if work() and not self.huey.pending_count():
                self._task()

        self._task = self.huey.periodic_task(crontab(minute="*"))(look_for_work)

    def wake(self, after: float = 0) -> None:
        if after:
            self._task.schedule(delay=after)
        elif self.huey.pending_count() < _MOST_PENDING:
            self._task()


def _connect(engine: Engine, settings: Settings) -> Huey:
    if engine.dialect.name == "sqlite":
        return SqliteHuey("captcha", results=False, filename=str(settings.data_dir / "queue.db"))
    dsn = engine.url.set(drivername="postgresql").render_as_string(hide_password=False)
    return PostgresHuey("captcha", results=False, dsn=dsn)
