"""The generator process."""

import logging
import os
import time
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import Any

from sqlalchemy import Engine

from captcha_server.audit.records import latest_audits
from captcha_server.background.jobs import (
    CancelledError,
    QueuedJob,
    State,
    claim_job,
    find_job,
    record,
    submit,
)
from captcha_server.background.queue import Queue
from captcha_server.background.stocking import Stocker
from captcha_server.background.tasks import AUDIT, TASKS, URGENT, Bench
from captcha_server.corpus.readiness import fingerprint
from captcha_server.db import open_database
from captcha_server.db.schema import Corpus, jobs, recipes
from captcha_server.db.service import chosen_recipes, servable
from captcha_server.errors import CaptchaError
from captcha_server.pool.generator import Generator
from captcha_server.pool.leases import LEASE_SECONDS, renewing
from captcha_server.pool.turns import background_turn
from captcha_server.settings import Settings

_SECONDS_BETWEEN_LOOKS = 0.3
_SECONDS_BETWEEN_AUDITS = 3600

log = logging.getLogger(__name__)


class Worker:
    def __init__(self, engine: Engine, settings: Settings) -> None:
        self._engine, self._settings = engine, settings
        self._generator = Generator(engine, settings)
        self._stocker = Stocker(engine, settings, self._generator)
        self._make_way = _now_and_then(lambda: self._run_job(URGENT) and self._make_way())

    def work(self) -> bool:
        """Do the most urgent thing. False if there was nothing to do."""
        with background_turn(self._settings.data_dir):
            return self._run_job(TASKS) or self._stocker.step(self._make_way) or self._order_audit()

    def _run_job(self, kinds: Collection[str]) -> bool:
        if not (job := claim_job(self._engine, kinds)):
            return False
        save_progress = _now_and_then(lambda share: record(self._engine, job, progress=share))

        def progress(share: float, result: Any = None) -> None:
            if result is None:
                save_progress(share)
            else:
                record(self._engine, job, progress=share, result=result)
            if job.kind not in URGENT:
                self._make_way()

        lease = lambda: job.update().values(leased_until=time.time() + LEASE_SECONDS)  # noqa: E731
        with suppress(CancelledError), renewing(self._engine, lease):
            record(self._engine, job, **self._outcome(job, progress))
        return True

    def _outcome(self, job: QueuedJob, progress: Callable[..., None]) -> dict[str, Any]:
        try:
            result = TASKS[job.kind](
                Bench(self._engine, self._settings, self._generator, progress), **job.order
            )
        except CancelledError:
            raise
        except Exception as error:
            log.error("The %s job failed. %s", job.kind, error, exc_info=not isinstance(error, CaptchaError))
            return {"state": State.FAILED, "error": str(error)}
        return {"state": State.DONE, "progress": 1, "result": result}

    def _order_audit(self) -> bool:
        """Audit each serving recipe that has not been since the corpus last changed."""
        with self._engine.connect() as connection:
            last = find_job(connection, jobs.c.kind == AUDIT)
            if not self._settings.audit_sample or (
                last and last.created_at > time.time() - _SECONDS_BETWEEN_AUDITS
            ):
                return False
            stock, corpus_now = servable(connection, Corpus.OWN), fingerprint(connection)
            serving = {stock.recipe_for(recipe_id) for recipe_id in chosen_recipes(connection)} - {None}
            current = {
                key for key, audit in latest_audits(connection).items() if audit.fingerprint == corpus_now
            }
        for recipe_id in serving - current:
            submit(self._engine, AUDIT, {"recipe_id": recipe_id, "sample_size": self._settings.audit_sample})
        return bool(serving - current)


def run_worker(settings: Settings) -> None:
    os.nice(10)  # Visitors come first on shared cores.
    engine = open_database(settings)
    with engine.begin() as connection:
        connection.execute(recipes.update().values(fault=None))
    queue = Queue(engine, settings, Worker(engine, settings).work)
    queue.wake()
    queue.huey.create_consumer(max_delay=0.5).run()
    # The batch in hand is lost by design, and PyTorch can abort an ordinary exit in the middle of one.
    os._exit(0)


def _now_and_then(action: Callable[..., object]) -> Callable[..., None]:
    """For a call at every gradient step, of which a GPU takes hundreds a second."""
    last = 0.0

    def throttled(*arguments: Any) -> None:
        nonlocal last
        if time.monotonic() - last >= _SECONDS_BETWEEN_LOOKS:
            last = time.monotonic()
            action(*arguments)

    return throttled
