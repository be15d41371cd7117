"""Counting showings in memory and writing them in batches."""

import logging
import threading
from collections import Counter

from sqlalchemy import Engine, bindparam
from sqlalchemy.exc import DBAPIError

from captcha_server.challenges.grids import Grid
from captcha_server.challenges.tickets import forget_expired
from captcha_server.db.schema import sources, tiles

_FLUSH_SECONDS = 2

log = logging.getLogger(__name__)


class Ledger:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._lock = threading.Lock()
        self._shown: list[Grid] = []

    def record(self, grid: Grid) -> None:
        with self._lock:
            if not self._shown:
                # Not a daemon, so a worker that is told to stop writes its counts first.
                timer = threading.Timer(_FLUSH_SECONDS, self.flush)
                timer.daemon = False
                timer.start()
            self._shown.append(grid)

    def flush(self) -> None:
        with self._lock:
            grids, self._shown = self._shown, []
        if not grids:
            return
        showings = {
            sources: Counter(source_id for grid in grids for source_id in grid.source_ids),
            tiles: Counter(tile_id for grid in grids for tile_id in grid.tile_ids),
        }
        try:
            with self._engine.begin() as connection:
                for table, counts in showings.items():
                    update = table.update().where(table.c.id == bindparam("row"))
                    # In id order, or two workers could deadlock on PostgreSQL.
                    rows = [{"row": row, "count": count} for row, count in sorted(counts.items())]
                    connection.execute(update.values(showings=table.c.showings + bindparam("count")), rows)
                forget_expired(connection)
        except DBAPIError as error:
            log.warning("The showings of %d challenges went uncounted: %s", len(grids), error.orig)
