"""Short claims on rows, for work that must survive a crash: jobs, and the sources of a batch.

A live generator renews its leases, and a dead one's lapse, after which any generator takes the work.
"""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from sqlalchemy import ColumnElement, Engine, Table, Update
from sqlalchemy.exc import OperationalError

from captcha_server.errors import cause_of

LEASE_SECONDS = 15
_MOST_CLOCK_SKEW = 60

log = logging.getLogger(__name__)


def is_leased(table: Table) -> ColumnElement[bool]:
    """A lease that ends too far ahead was written before the clock was set back, and has lapsed too."""
    return table.c.leased_until.between(now := time.time(), now + LEASE_SECONDS + _MOST_CLOCK_SKEW)


def leasing(rows: Update) -> Update:
    return rows.values(leased_until=time.time() + LEASE_SECONDS)


@contextmanager
def holding(engine: Engine, rows: Update) -> Iterator[None]:
    """Renew the rows' leases while the block runs, and end them after it."""
    try:
        with renewing(engine, lambda: leasing(rows)):
            yield
    finally:
        with engine.begin() as connection:
            connection.execute(rows.values(leased_until=0))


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
