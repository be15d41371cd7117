"""The generator process."""

import logging
import os
import time
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import Any

from sqlalchemy import Connection, Engine, Update, exists, select
from sqlalchemy.exc import OperationalError

from captcha_server.audit.records import audits_of
from captcha_server.corpus.categories import in_corpus
from captcha_server.corpus.importing import settle
from captcha_server.corpus.readiness import fingerprint
from captcha_server.db import alone, open_database
from captcha_server.db.schema import Corpus, jobs, recipes, sources
from captcha_server.errors import CaptchaError, cause_of
from captcha_server.pool.batches import forget_batch
from captcha_server.pool.device_lock import locked_for_task
from captcha_server.pool.generator import Generator
from captcha_server.pool.job_context import JobContext
from captcha_server.pool.leases import LEASE_SECONDS, renewing
from captcha_server.pool.serving import chosen_recipes, servable
from captcha_server.pool.supplies import OWN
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
from captcha_server.tasks.kinds import perform
from captcha_server.tasks.presence import present
from captcha_server.tasks.queue import Queue
from captcha_server.tasks.stocking import Stocker

_SECONDS_BETWEEN_LOOKS = 0.3
_SECONDS_BETWEEN_TRIES = 5
_SECONDS_BETWEEN_AUDITS = 3600

log = logging.getLogger(__name__)


class Worker:
    def __init__(self, engine: Engine, settings: Settings) -> None:
        self._engine, self._settings = engine, settings
        self._generator = Generator(engine, settings)
        self._stocker = Stocker(engine, settings, self._generator)
        self._look_up = _now_and_then(self._run_urgent_jobs, _SECONDS_BETWEEN_LOOKS)

    def work(self) -> bool:
        """Do the most urgent thing. False if there was nothing to do."""
        try:
            with locked_for_task(self._settings):
                self._settle_uploads()
                return (
                    self._run_job(URGENT)
                    or self._run_job(list(Kind))
                    or self._stocker.step(self._look_up)
                    or self._order_audit()
                )
        except (OperationalError, OSError) as error:
            log.error("The generator is waiting for its database or disk: %s", cause_of(error))
            time.sleep(_SECONDS_BETWEEN_TRIES)
            return True

    def _run_urgent_jobs(self) -> None:
        while self._run_job(URGENT):
            pass

    def _settle_uploads(self) -> None:
        """An upload that was broken off leaves its pictures without decoys."""
        with self._engine.connect() as connection:
            unsettled = connection.scalar(
                select(exists().where(sources.c.twin_id.is_(None), in_corpus(Corpus.OWN)))
            )
        if unsettled:
            settle(self._engine)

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

        def lease() -> Update:
            return job.update().values(leased_until=time.time() + LEASE_SECONDS)

        with suppress(CancelledError), renewing(self._engine, lease):
            record(self._engine, job, **self._outcome(job, progress))
        return True

    def _outcome(self, job: QueuedJob, progress: Callable[..., None]) -> dict[str, Any]:
        try:
            result = perform(
                JobContext(self._engine, self._settings, self._generator, progress), job.kind, job.order
            )
        except CancelledError, OperationalError:
            raise
        except Exception as error:
            log.error("The %s job failed. %s", job.kind, error, exc_info=not isinstance(error, CaptchaError))
            return {"state": State.FAILED, "error": str(error)}
        return {"state": State.DONE, "progress": 1, "result": result}

    def _order_audit(self) -> bool:
        """Audit each serving recipe that has not been since the corpus last changed."""
        with self._engine.connect() as connection:
            if not self._settings.audit_sample or _audited_lately(connection):
                return False
            stock, corpus_now = servable(connection, Corpus.OWN), fingerprint(connection)
            serving = {stock.recipe_for(recipe_id) for recipe_id in chosen_recipes(connection)} - {None}
            current = {
                key for key, audit in audits_of(connection, OWN).items() if audit.fingerprint == corpus_now
            }
        if not (due := serving - current):
            return False
        with alone(self._engine) as connection:
            if _audited_lately(connection):  # Another generator was first.
                return False
            for recipe_id in due:
                add_job(
                    connection,
                    Kind.AUDIT,
                    {"recipe_id": recipe_id, "sample_size": self._settings.audit_sample},
                )
        return True


def _audited_lately(connection: Connection) -> bool:
    last = find_job(connection, jobs.c.kind == Kind.AUDIT)
    return bool(last and last.created_at > time.time() - _SECONDS_BETWEEN_AUDITS)


def run_worker(settings: Settings) -> None:
    os.nice(10)  # Visitors come first on shared cores.
    engine = open_database(settings)
    with engine.begin() as connection:
        connection.execute(recipes.update().values(fault=None))
    queue = Queue(engine, settings, Worker(engine, settings).work)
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
