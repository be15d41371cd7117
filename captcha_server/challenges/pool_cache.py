"""One process's view of the pool, kept in memory so that drawing a grid reads only its nine tiles.

A small pool is loaded again whenever it changes. A large one is loaded in the background, and the old view
serves meanwhile. Every draw checks its tiles against the database, so an old view shows nothing that has
been removed, relabelled or set aside.
"""

import logging
import threading
import time
from collections.abc import Collection
from dataclasses import dataclass
from itertools import count

from sqlalchemy import bindparam, select
from sqlalchemy.exc import SQLAlchemyError
lazy import gevent

from captcha_server.balance import GRID_SIZE
from captcha_server.challenges.grids import Grid, Sampler
from captcha_server.challenges.refusals import Reason, RefusedError
from captcha_server.challenges.sites import Site
from captcha_server.corpus.categories import in_corpus
from captcha_server.db.prepared import Autocommit, Database, Prepared
from captcha_server.db.schema import pool_state, sources, tile_pictures, tiles
from captcha_server.errors import cause_of
from captcha_server.pool.supplies import SCENES, Supply

Changes = tuple[int, int]
"""The pool's counts of edits and of restocks."""
_Key = tuple[Supply, int | None]

_SMALL_POOL_TILES = 3000
_REST_A_SECOND_OF_LOADING = 50
_DRAWS_BEFORE_HURRYING, _DRAWS_BEFORE_WAITING = 6, 100
_PLACES = [f"tile{place}" for place in range(GRID_SIZE)]
_TILES = Prepared(
    lambda _: (
        select(tiles.c.id, sources.c.category_id, sources.c.decoy_id, tile_pictures.c.jpeg)
        .select_from(tiles.join(sources).join(tile_pictures))
        .where(tiles.c.id.in_([*map(bindparam, _PLACES)]), sources.c.set_aside_at.is_(None))
    )
)
_CHANGES = Prepared(lambda _: select(*pool_state.c["version", "restocks"]))

log = logging.getLogger(__name__)


@dataclass
class _View:
    sampler: Sampler
    changes: Changes
    rests_until: float
    """A large pool is slow to load, so its view does not follow every batch that the generator stores."""
    is_reloading: bool = False


class PoolCache:
    def __init__(self, database: Autocommit) -> None:
        self._database = database
        self._views: dict[_Key, _View] = {}
        self._loading = threading.Lock()

    def supply(self, site: Site, changes: Changes | None = None) -> Supply:
        """The first of the site's supplies that can form a challenge."""
        return self._view_for(site, changes).sampler.supply

    def draw(self, site: Site, changes: Changes | None = None) -> tuple[Grid, list[bytes]]:
        """A grid and its tiles as stored. A caller who has just read `changes` saves a statement."""
        draws = count(1)
        while True:
            view = self._view_for(site, changes)
            grid = view.sampler.draw()
            if jpegs := _still_served(self._database, grid):
                return grid, jpegs
            failed = next(draws)
            if failed % _DRAWS_BEFORE_WAITING == 0 or view.sampler.tiles <= _SMALL_POOL_TILES:
                self._views.pop((grid.supply, site.recipe_id), None)
            elif failed >= _DRAWS_BEFORE_HURRYING:
                view.rests_until = 0

    def hold_back(self, revealed: Collection[int]) -> None:
        """Stop showing these scenes at once. Other processes learn of them when they next load the pool."""
        for (supply, _), view in list(self._views.items()):
            if supply is SCENES:
                view.sampler.hold_back(revealed)

    def _view_for(self, site: Site, changes: Changes | None) -> _View:
        changes = changes or _CHANGES.rows(self._database)[0]
        for supply in site.supplies:
            key = supply, site.recipe_id
            view = self._views.get(key)
            if view is None or view.changes != changes:
                view = self._refreshed(key, changes)
            if view.sampler:
                return view
        raise RefusedError(Reason.POOL_EMPTY, retry_after=10)

    def _refreshed(self, key: _Key, changes: Changes) -> _View:
        with self._loading:
            view = self._views.get(key)
            if view is None or (view.sampler.tiles <= _SMALL_POOL_TILES and view.changes < changes):
                return self._load(key)
            is_due = view.changes[0] < changes[0] or view.rests_until <= time.monotonic()
            if is_due and view.changes < changes and not view.is_reloading:
                view.is_reloading = True
                # A real thread, which `threading` does not give under gevent.
                gevent.get_hub().threadpool.spawn(self._reload, key, view)
            return view

    def _reload(self, key: _Key, view: _View) -> None:
        try:
            self._load(key)
        except SQLAlchemyError as error:
            log.warning("The pool could not be loaded again: %s", cause_of(error))
        finally:
            view.is_reloading = False

    def _load(self, key: _Key) -> _View:
        started = time.thread_time()
        with self._database.engine.connect() as connection:
            [changes] = _CHANGES.rows(connection)
            sampler = Sampler.load(connection, *key)
            if sampler.supply is SCENES:
                revealed = select(sources.c.id).where(in_corpus(SCENES.corpus), sources.c.reveals > 0)
                sampler.hold_back(connection.scalars(revealed).all())
        if earlier := self._views.get(key):
            sampler.hold_back(earlier.sampler.held_back())  # Not all of them have been written yet.
        rest = _REST_A_SECOND_OF_LOADING * (time.thread_time() - started)
        view = self._views[key] = _View(sampler, changes, time.monotonic() + rest)
        return view


def _still_served(database: Database, grid: Grid) -> list[bytes] | None:
    rows = _TILES.rows(database, dict(zip(_PLACES, grid.tile_ids, strict=True)))
    found = {(tile_id, category, decoy): jpeg for tile_id, category, decoy, jpeg in rows}
    try:
        return [found[tile_id, *way] for tile_id, way in zip(grid.tile_ids, grid.directions, strict=True)]
    except KeyError:
        return None
