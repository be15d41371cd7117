"""Counting in memory, and writing in batches. What cannot be written now waits for the next batch."""

import atexit
import logging
import threading
import time
from bisect import bisect_left
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from sqlalchemy import Engine, Table, bindparam, select
from sqlalchemy.exc import SQLAlchemyError

from captcha_server.challenges.buckets import Bucket, add_units, forget_drained
from captcha_server.challenges.grids import Grid
from captcha_server.challenges.misses import count_misses
from captcha_server.challenges.tickets import forget_expired
from captcha_server.challenges.traffic import Slot, add_traffic, roll_up, this_hour
from captcha_server.challenges.visitors import Client
from captcha_server.db import alone
from captcha_server.db.schema import replies, sources, tiles
from captcha_server.db.upserts import adding
from captcha_server.errors import cause_of

_SECONDS_BETWEEN_BATCHES = 2
_SECONDS_BETWEEN_PRUNINGS = 60
_ROWS_A_BATCH = 500  # So a large pool costs no more writing than a small one: its counts just wait longer.
_NEIGHBOURS = 64

_REPLY_SECONDS = (0.001, 0.005, 0.025, 0.1, 0.5, 2.5)
REPLY_BINS = (*map(str, _REPLY_SECONDS), "+Inf")
MICROSECONDS = "microseconds"
"""The measure of a row of `replies` is one of the bins, for a count, or this, for the total time."""

Writer = Callable[[Engine, Mapping[Any, int]], None]

log = logging.getLogger(__name__)


def _counter(table: Table, column: str, restocks: int = 0) -> Writer:
    add = table.update().where(table.c.id.in_(bindparam("rows", expanding=True)))
    add = add.values({column: table.c[column] + bindparam("count")})

    def write(engine: Engine, counts: Mapping[int, int]) -> None:
        by_count: dict[int, list[int]] = defaultdict(list)
        for row, count in counts.items():
            by_count[count].append(row)
        # Alone, or PostgreSQL could deadlock with a change to the pool.
        with alone(engine, "restocks", by=restocks) as connection:
            # Leases lock these rows too, in the order of their ids.
            connection.execute(
                select(table.c.id)
                .where(table.c.id.in_(counts))
                .order_by(table.c.id)
                .with_for_update(key_share=True)
            )
            for count, rows in by_count.items():
                connection.execute(add, {"rows": rows, "count": count})

    return write


def _traffic(engine: Engine, counts: Mapping[tuple[Slot, str], int]) -> None:
    by_slot: dict[Slot, Counter[str]] = defaultdict(Counter)
    for (slot, name), count in counts.items():
        by_slot[slot][name] = count
    with engine.begin() as connection:
        add_traffic(connection, by_slot)


def _replies(engine: Engine, amounts: Mapping[tuple[str, str, str], int]) -> None:
    rows = [dict(zip(replies.c.keys(), (*key, n), strict=True)) for key, n in sorted(amounts.items())]
    with engine.begin() as connection:
        connection.execute(adding(engine.dialect.name, replies), rows)


def _misses(engine: Engine, reports: Iterable[tuple[str, Sequence[int]]]) -> None:
    for network, missed in reports:
        count_misses(engine, network, missed)


def _buckets(engine: Engine, units: Mapping[Bucket, int]) -> None:
    with engine.begin() as connection:
        add_units(connection, units)


_SHOWINGS, _TILE_SHOWINGS = _counter(sources, "showings"), _counter(tiles, "showings")
_REVEALS = _counter(sources, "reveals", restocks=1)  # So that other processes hold those scenes back too.


def _next_batch(unwritten: Mapping[Any, int]) -> dict[Any, int]:
    """The oldest counts. A row brings its neighbours, since the database rewrites their page anyway."""
    batch: dict[Any, int] = {}
    for key in unwritten:
        if len(batch) >= _ROWS_A_BATCH:
            break
        if not isinstance(key, int):
            batch[key] = unwritten[key]
        elif key not in batch:
            first = key - key % _NEIGHBOURS
            batch |= {row: unwritten[row] for row in range(first, first + _NEIGHBOURS) if row in unwritten}
    return batch


class Counters:
    """One process's counts of traffic, replies, showings, reveals and misses."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._writing = threading.Lock()
        self._news: deque[tuple[Writer, Iterable[Any]]] = deque()  # Requests append to it without a lock.
        self._unwritten: dict[Writer, Counter[Any]] = {
            writer: Counter()
            for writer in (_traffic, _replies, _SHOWINGS, _TILE_SHOWINGS, _REVEALS, _misses, _buckets)
        }
        self._writer: threading.Thread | None = None
        self._pruned_at = 0.0
        atexit.register(self.flush)

    def count(self, sitekey: str, recipe_id: int, **counts: int) -> None:
        slot = Slot(this_hour(), sitekey, recipe_id)
        self._add(_traffic, [(slot, name) for name, happened in counts.items() if happened])

    def count_reply(self, endpoint: str, outcome: str, seconds: float) -> None:
        measures = {REPLY_BINS[bisect_left(_REPLY_SECONDS, seconds)]: 1, MICROSECONDS: round(10**6 * seconds)}
        self._add(_replies, {(endpoint, outcome, measure): amount for measure, amount in measures.items()})

    def count_showing(self, sitekey: str, grid: Grid) -> None:
        self.count(sitekey, grid.recipe_id, grids=1)
        self._add(_SHOWINGS, grid.source_ids)
        self._add(_TILE_SHOWINGS, grid.tile_ids)

    def count_reveals(self, revealed: Sequence[int], client: Client, missed: Sequence[int]) -> None:
        self._add(_REVEALS, revealed)
        if missed:
            self._add(_misses, [(client.network, tuple(missed))])

    def add_to(self, bucket: Bucket) -> None:
        self._add(_buckets, [bucket])

    def flush(self) -> None:
        """Write everything now."""
        with self._writing:
            while self._has_unwritten() and self._write_batch():
                pass

    def _add(self, writer: Writer, counts: Iterable[Any]) -> None:
        self._news.append((writer, counts))
        if self._writer is None:
            self._writer = threading.Thread(target=self._keep_writing, daemon=True)
            self._writer.start()

    def _keep_writing(self) -> None:
        """It ends when nothing is left to write, and the next count starts it again."""
        while True:
            time.sleep(_SECONDS_BETWEEN_BATCHES)
            with self._writing:
                if self._has_unwritten():
                    self._write_batch()
                    continue
                self._writer = None
                if not self._news:  # A count may have come since the check, and found this thread running.
                    return

    def _has_unwritten(self) -> bool:
        while self._news:
            writer, counts = self._news.popleft()
            self._unwritten[writer].update(counts)
        return any(self._unwritten.values())

    def _write_batch(self) -> bool:
        try:
            for writer, unwritten in self._unwritten.items():
                if batch := _next_batch(unwritten):
                    writer(self._engine, batch)
                    for key in batch:
                        del unwritten[key]
            self._prune()
        except SQLAlchemyError as error:
            log.warning("Counts are waiting to be written: %s", cause_of(error))
            return False
        return True

    def _prune(self) -> None:
        if abs(time.time() - self._pruned_at) >= _SECONDS_BETWEEN_PRUNINGS:
            for prune in (forget_expired, forget_drained, roll_up):
                with self._engine.begin() as connection:
                    prune(connection)
            self._pruned_at = time.time()
