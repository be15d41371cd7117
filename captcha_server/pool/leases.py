"""Short claims on sources. A live generator renews its own, and a dead one's lapse."""

import logging
import threading
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager

from sqlalchemy import ColumnElement, Engine, Update, select
from sqlalchemy.exc import OperationalError

from captcha_server.db.schema import sources
from captcha_server.errors import cause_of

LEASE_SECONDS = 15

log = logging.getLogger(__name__)


def claim(engine: Engine, source_ids: Collection[int], condition: ColumnElement[bool]) -> set[int]:
    """Lease those of the sources that meet the condition and that nobody holds."""
    unheld = _lease(source_ids, LEASE_SECONDS).where(sources.c.leased_until <= time.time(), condition)
    with engine.begin() as connection:
        return set(connection.scalars(unheld.returning(sources.c.id)))


@contextmanager
def holding(engine: Engine, source_ids: Collection[int]) -> Iterator[None]:
    """Renew the sources' leases while the block runs, and end them after."""
    try:
        with renewing(engine, lambda: _lease(source_ids, LEASE_SECONDS)):
            yield
    finally:
        with engine.begin() as connection:
            connection.execute(_lease(source_ids, 0))


@contextmanager
def renewing(engine: Engine, renewal: Callable[[], Update]) -> Iterator[None]:
    finished = threading.Event()

    def renew() -> None:
        while not finished.wait(LEASE_SECONDS / 3):
            try:
                with engine.begin() as connection:
                    connection.execute(renewal())
            except OperationalError as error:
                log.warning("Could not renew a lease: %s", cause_of(error))

    renewer = threading.Thread(target=renew, daemon=True)
    renewer.start()
    try:
        yield
    finally:
        finished.set()
        renewer.join()


def _lease(source_ids: Collection[int], seconds: float) -> Update:
    # Rows are locked in id order, as the web workers' counts lock them, or PostgreSQL could deadlock.
    in_order = select(sources.c.id).where(sources.c.id.in_(source_ids)).order_by(sources.c.id)
    locked = sources.c.id.in_(in_order.with_for_update(key_share=True).correlate(None))
    return sources.update().where(locked).values(leased_until=time.time() + seconds)
