"""Counting what visitors saw, learned and missed in memory, and writing it in batches."""

import logging
import threading
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from sqlalchemy import Engine, Table, bindparam
from sqlalchemy.exc import DBAPIError

from captcha_server.challenges.buckets import forget_drained
from captcha_server.challenges.grids import Grid
from captcha_server.challenges.misses import count_misses
from captcha_server.challenges.tickets import forget_expired
from captcha_server.challenges.traffic import Slot, add_traffic, this_hour
from captcha_server.db.schema import sources, tiles

_FLUSH_SECONDS = 2

log = logging.getLogger(__name__)


@dataclass
class _Page:
    counts: dict[tuple[Table, str], Counter[int]] = field(default_factory=lambda: defaultdict(Counter))
    traffic: dict[Slot, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    misses: list[tuple[str, Sequence[int]]] = field(default_factory=list)


class Ledger:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._lock = threading.Lock()
        self._page: _Page | None = None

    def count(self, sitekey: str, recipe_id: int, **counts: int) -> None:
        with self._lock:
            self._open_page().traffic[Slot(this_hour(), sitekey, recipe_id)].update(counts)

    def record_showing(self, grid: Grid) -> None:
        with self._lock:
            page = self._open_page()
            page.counts[sources, "showings"].update(grid.source_ids)
            page.counts[tiles, "showings"].update(grid.tile_ids)

    def record_pass(self, revealed: Sequence[int], client: str, missed: Sequence[int]) -> None:
        with self._lock:
            page = self._open_page()
            page.counts[sources, "reveals"].update(revealed)
            if missed:
                page.misses.append((client, missed))

    def flush(self) -> None:
        with self._lock:
            page, self._page = self._page, None
        if not page:
            return
        try:
            for (table, column), counts in page.counts.items():
                update = table.update().where(table.c.id == bindparam("row"))
                # In id order, and a transaction each, or two workers could deadlock on PostgreSQL.
                rows = [{"row": row, "count": count} for row, count in sorted(counts.items())]
                with self._engine.begin() as connection:
                    connection.execute(update.values({column: table.c[column] + bindparam("count")}), rows)
            for client, missed in page.misses:
                count_misses(self._engine, client, missed)
            with self._engine.begin() as connection:
                add_traffic(connection, page.traffic)
                forget_expired(connection)
                forget_drained(connection)
        except DBAPIError as error:
            log.warning("Some showings went uncounted: %s", error.orig)

    def _open_page(self) -> _Page:
        if not self._page:
            self._page = _Page()
            # Not a daemon, so a worker that is told to stop writes its counts first.
            timer = threading.Timer(_FLUSH_SECONDS, self.flush)
            timer.daemon = False
            timer.start()
        return self._page
