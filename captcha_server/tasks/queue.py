"""The background tasks, their priorities and their schedule, on Huey.

A task takes no arguments. It does one piece of whatever the database says is owed, and queues itself again if
there may be more. So the queue holds nothing that a crash could lose, and tasks of one priority take turns.
"""

import logging
from collections.abc import Callable
from contextlib import suppress
from enum import StrEnum
from pathlib import Path

from huey import Huey, PostgresHuey, SqliteHuey, crontab
from huey.api import TaskWrapper
from sqlalchemy import Engine

from captcha_server.db import alone
from captcha_server.db.damage import empty_if_damaged
from captcha_server.db.engine import postgresql_conninfo
from captcha_server.errors import first_line, is_damage
from captcha_server.settings import Settings

log = logging.getLogger(__name__)


class Task(StrEnum):
    RUN_PREVIEW = "run_preview"
    RUN_JOB = "run_job"
    MAKE_TILES = "make_tiles"
    ORDER_AUDITS = "order_audits"
    TUNE_SURROGATES = "tune_surrogates"


_PRIORITIES = {Task.RUN_PREVIEW: 2, Task.RUN_JOB: 1}
"""An operator is waiting for these."""


class Queue:
    def __init__(
        self, engine: Engine, settings: Settings, run: Callable[[Task], bool] = lambda _: False
    ) -> None:
        """A generator gives `run`, which does one task and says whether it found any work."""
        self.huey, self._failure = _connect(engine, settings), engine.dialect.loaded_dbapi.Error
        self._tasks = {task: self._register(task, run) for task in Task}
        self._wake = self.huey.periodic_task(crontab(), name="wake", priority=3)(lambda: self.wake())

    def wake(self) -> None:
        """Queue each task that is not waiting already. Every generator does so once a minute."""
        try:
            self._queue()
        except self._failure as error:
            log.warning("The queue is unavailable: %s", first_line(error))
            with suppress(self._failure):
                if is_damage(error) and isinstance(self.huey, SqliteHuey):
                    _empty_if_damaged(Path(self.huey.storage.filename))
                    self.huey.storage.initialize_schema()
                self._queue()  # Huey connects anew after a failure.

    def wake_after(self, seconds: float) -> None:
        self._wake.schedule(delay=seconds)

    def _queue(self) -> None:
        waiting = {task.name for task in self.huey.pending()}
        for task in Task:
            if task not in waiting:
                self._tasks[task]()

    def _register(self, task: Task, run: Callable[[Task], bool]) -> TaskWrapper:
        def run_and_follow_up() -> None:
            if run(task):
                self.wake()

        return self.huey.task(name=task.value, priority=_PRIORITIES.get(task, 0))(run_and_follow_up)


def _connect(engine: Engine, settings: Settings) -> Huey:
    with alone(engine):  # Processes that create Huey's tables at once would collide.
        if engine.dialect.name == "sqlite":
            _empty_if_damaged(file := settings.data_dir / "queue.db")
            return SqliteHuey("tasks", results=False, filename=str(file))
        return PostgresHuey("tasks", results=False, dsn=postgresql_conninfo(engine.url))


def _empty_if_damaged(file: Path) -> None:
    """The queue holds only reminders to look for work, so nothing is lost."""
    if damage := empty_if_damaged(file):
        log.warning("%s was damaged (%s), and has been emptied.", file, damage)
