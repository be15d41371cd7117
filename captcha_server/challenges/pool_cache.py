"""One process's view of the pool, kept in memory so that drawing a grid reads little and writes nothing."""

import threading
import time
from collections.abc import Sequence
from itertools import count
from typing import NamedTuple

from sqlalchemy import Connection, bindparam, select

from captcha_server.balance import GRID_SIZE
from captcha_server.challenges.grids import Grid, Sampler
from captcha_server.challenges.refusals import Reason, RefusedError
from captcha_server.challenges.sites import Site
from captcha_server.db.prepared import Prepared
from captcha_server.db.schema import pool_state, tile_pictures
from captcha_server.pool.supplies import Supply

_CACHED_TILES = 4000  # At most 32 MB.
_QUICK_LOAD_SECONDS = 0.02
_REST_A_SECOND_OF_LOADING = 500
_DRAWS_BEFORE_RELOADING = 4
_CHANGES = Prepared(lambda _: select(pool_state.c.version, pool_state.c.restocks))
_PLACES = [f"tile{place}" for place in range(GRID_SIZE)]
_JPEGS = Prepared(
    lambda _: select(tile_pictures).where(tile_pictures.c.tile_id.in_([*map(bindparam, _PLACES)]))
)


class _Loaded(NamedTuple):
    sampler: Sampler
    restocks: int
    rests_until: float
    """A large sampler is slow to load, so it does not follow every batch that the generator stores."""


class PoolCache:
    def __init__(self) -> None:
        self._version = -1
        self._samplers: dict[tuple[Supply, int | None], _Loaded] = {}
        self._jpegs: dict[int, bytes] = {}
        self._reloading = threading.Lock()

    def sampler(self, connection: Connection, site: Site) -> Sampler:
        """The sampler of the first of the site's supplies that can form a challenge."""
        [changes] = _CHANGES.rows(connection)
        for supply in site.supplies:
            if sampler := self._current(connection, (supply, site.recipe_id), *changes):
                return sampler
        raise RefusedError(Reason.POOL_EMPTY, retry_after=10)

    def draw(self, connection: Connection, site: Site) -> tuple[Grid, list[bytes]]:
        """A grid and its tiles as stored."""
        draws = count(1)
        while True:
            grid = self.sampler(connection, site).draw()
            if jpegs := self._load(connection, grid.tile_ids):
                return grid, jpegs
            if next(draws) >= _DRAWS_BEFORE_RELOADING:  # Many of its tiles have been replaced.
                self._samplers = {}

    def _current(
        self, connection: Connection, key: tuple[Supply, int | None], version: int, restocks: int
    ) -> Sampler:
        with self._reloading:
            if version > self._version:  # After a restore, even a tile's id can mean another picture.
                self._version, self._samplers, self._jpegs = version, {}, {}
            loaded, now = self._samplers.get(key), time.monotonic()
            if loaded is None or (loaded.restocks < restocks and loaded.rests_until <= now):
                sampler, seconds = Sampler.load(connection, *key), time.monotonic() - now
                rest = _REST_A_SECOND_OF_LOADING * max(0, seconds - _QUICK_LOAD_SECONDS) if sampler else 0
                loaded = self._samplers[key] = _Loaded(sampler, restocks, now + rest)
                if sampler:
                    self._jpegs = {}  # Retired tiles would fill it in time.
            return loaded.sampler

    def _load(self, connection: Connection, tile_ids: Sequence[int]) -> list[bytes] | None:
        cache = self._jpegs
        if all(tile_id in cache for tile_id in tile_ids):
            return [cache[tile_id] for tile_id in tile_ids]
        found = dict(_JPEGS.rows(connection, dict(zip(_PLACES, tile_ids, strict=True))))
        if len(cache) < _CACHED_TILES:
            cache.update(found)
        return [found[tile_id] for tile_id in tile_ids] if len(found) == len(tile_ids) else None
