"""The generator process, and what each of its tasks does."""

import logging
import os
import time
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import partial
from typing import Any

from sqlalchemy import Connection, Engine, exists, select
from sqlalchemy.exc import OperationalError

from captcha_server.audit.records import unaudited
from captcha_server.corpus.categories import in_corpus
from captcha_server.corpus.importing import settle
from captcha_server.db import alone, open_database
from captcha_server.db.schema import Corpus, jobs, recipes, sources
from captcha_server.errors import CaptchaError, cause_of
from captcha_server.pool.device_lock import forget_batch, locked_for_task
from captcha_server.pool.generator import Generator, JobContext
from captcha_server.pool.leases import LEASE_SECONDS, holding
from captcha_server.pool.supplies import FOR_SITES
from captcha_server.pool.tuner import Tuner
from captcha_server.settings import Settings
from captcha_server.tasks.jobs import (
    URGENT,
    CancelledError,
    Kind,
    QueuedJob,
    State,
    add_job,
    claim_job,
    find_job,
    record,
)
from captcha_server.tasks.presence import present
from captcha_server.tasks.queue import Queue, Task
from captcha_server.tasks.stocking import Stocker
lazy from captcha_server.audit.auditing import audit
lazy from captcha_server.lab.previews import Preview
lazy from captcha_server.lab.suggestions import suggest_categories
lazy from captcha_server.studies import stimuli

_SECONDS_BETWEEN_LOOKS = 0.3
_SECONDS_BETWEEN_TRIES = 5
_SECONDS_BETWEEN_AUDITS = 3600

log = logging.getLogger(__name__)


class Worker:
    def __init__(self, engine: Engine, settings: Settings) -> None:
        self._engine, self._settings = engine, settings
        self._generator = Generator(engine, settings)
        self._stocker = Stocker(engine, settings, self._generator)
        self._tuner = Tuner(self._generator)
        self._look_up = _now_and_then(self._run_urgent_jobs, _SECONDS_BETWEEN_LOOKS)
        self._tasks: dict[Task, Callable[[], bool]] = {
            Task.RUN_PREVIEW: partial(self._run_job, URGENT),
            Task.RUN_JOB: partial(self._run_job, list(Kind)),
            Task.MAKE_TILES: self._make_tiles,
            Task.ORDER_AUDITS: self._order_audits,
            Task.TUNE_SURROGATES: partial(self._tuner.work_a_while, self._look_up),
        }

    def run(self, task: Task) -> bool:
        """Do one piece of the task's work. False if there was none."""
        try:
            with locked_for_task(self._settings):
                return self._tasks[task]()
        except (OperationalError, OSError) as error:
            log.error("The generator is waiting for its database or disk: %s", cause_of(error))
            time.sleep(_SECONDS_BETWEEN_TRIES)
            return True

    def _run_urgent_jobs(self) -> None:
        while self._run_job(URGENT):
            pass

    def _make_tiles(self) -> bool:
        uncompared = exists().where(sources.c.twin_id.is_(None), in_corpus(Corpus.OWN))
        with self._engine.connect() as connection:
            unsettled = connection.scalar(select(uncompared))
        if unsettled:  # An upload that was broken off leaves its pictures without decoys.
            settle(self._engine)
        return self._stocker.step(self._look_up)

    def _run_job(self, kinds: Collection[str]) -> bool:
        if not (job := claim_job(self._engine, kinds)):
            return False
        save = _now_and_then(lambda share: record(self._engine, job, progress=share), _SECONDS_BETWEEN_LOOKS)

        def progress(share: float | None = None, result: Any = None) -> None:
            if share is not None:
                save(share)
            if result is not None:
                record(self._engine, job, result=result)
            if job.kind not in URGENT:
                self._look_up()

        with suppress(CancelledError), holding(self._engine, job.update()):
            record(self._engine, job, **self._outcome(job, progress))
        return True

    def _outcome(self, job: QueuedJob, progress: Callable[..., None]) -> dict[str, Any]:
        try:
            result = _perform(
                JobContext(self._engine, self._settings, self._generator, progress), job.kind, job.order
            )
        except CancelledError, OperationalError:
            raise
        except Exception as error:
            log.error("The %s job failed. %s", job.kind, error, exc_info=not isinstance(error, CaptchaError))
            return {"state": State.FAILED, "error": str(error)}
        return {"state": State.DONE, "progress": 1, "result": result}

    def _order_audits(self) -> bool:
        """Order an audit of each serving recipe that has none of its pool as it is now."""
        sample_size = self._settings.audit_sample
        with self._engine.connect() as connection:
            if not sample_size or _audited_lately(connection):
                return False
            least = 0 if self._stocker.is_idle else 2 * sample_size
            due = [
                {"supply": supply.corpus, "recipe_id": recipe_id, "sample_size": sample_size}
                for supply in FOR_SITES["own"]
                for recipe_id in unaudited(connection, supply, least)
            ]
        if not due:
            return False
        with alone(self._engine) as connection:
            for order in () if _audited_lately(connection) else due:  # Another generator may have been first.
                add_job(connection, Kind.AUDIT, order)
        return True


def _perform(context: JobContext, kind: str, order: dict[str, Any]) -> Any:
    engine, settings, progress = context.engine, context.settings, context.progress
    if kind in (Kind.SOLVERS, Kind.SUGGEST, Kind.AUDIT):
        context.generator.maker.release()  # Larger models take the memory of the recipe's.
    match Kind(kind):
        case Kind.PREVIEW:
            return Preview(context, **order).pictures()
        case Kind.SWEEP:
            return Preview(context, **order).sweep()
        case Kind.PLAY:
            return Preview(context, **order).play()
        case Kind.STIMULI:
            return stimuli.prepare(context, **order)
        case Kind.SOLVERS:
            return stimuli.measure_solvers(context, **order)
        case Kind.SUGGEST:
            return suggest_categories(engine, settings, progress=progress, **order)
        case Kind.AUDIT:
            return len(
                audit(engine, settings, progress=progress, first_verdict=partial(progress, None), **order)
            )


def _audited_lately(connection: Connection) -> bool:
    last = find_job(connection, jobs.c.kind == Kind.AUDIT)
    return bool(last and last.created_at > time.time() - _SECONDS_BETWEEN_AUDITS)


def run_worker(settings: Settings) -> None:
    os.nice(10)  # Visitors come first on shared cores.
    engine = open_database(settings)
    with engine.begin() as connection:
        connection.execute(recipes.update().values(fault=None))
    queue = Queue(engine, settings, Worker(engine, settings).run)
    queue.wake()
    queue.wake_after(LEASE_SECONDS + 1)  # For what a generator that died had in hand.
    with present(engine, settings):
        queue.huey.create_consumer(max_delay=0.5).run()
    forget_batch(settings)
    # The batch in hand is lost by design, and PyTorch can abort an ordinary exit in the middle of one.
    os._exit(0)


def _now_and_then(action: Callable[..., object], seconds: float) -> Callable[..., None]:
    """For a call at every gradient step, of which a GPU takes hundreds a second."""
    last = -seconds

    def throttled(*arguments: Any) -> None:
        nonlocal last
        if time.monotonic() - last >= seconds:
            last = time.monotonic()
            action(*arguments)

    return throttled
