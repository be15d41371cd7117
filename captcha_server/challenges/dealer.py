"""One process's view of the pool, kept in memory so that issuing a challenge writes nothing."""

import threading
from collections.abc import Sequence

from sqlalchemy import Connection, bindparam, select

from captcha_server.challenges.grids import Deck, Grid
from captcha_server.challenges.sites import Site
from captcha_server.db.schema import Corpus, pool_state, tile_pictures

_CACHED_TILES = 4000  # At most 32 MB.
_VERSION = select(pool_state.c.version)
_JPEGS = select(tile_pictures).where(tile_pictures.c.tile_id.in_(bindparam("ids", expanding=True)))


class Dealer:
    def __init__(self) -> None:
        self._decks: dict[tuple[Corpus, int | None], tuple[int, Deck]] = {}
        self._jpegs: dict[int, bytes] = {}
        self._reloading = threading.Lock()

    def deck(self, connection: Connection, site: Site) -> Deck:
        """The operator's corpus if it can form a challenge; or else the starter, where that is allowed."""
        version = connection.execute(_VERSION).scalar_one()
        deck = self._current(connection, Corpus.OWN, site, version)
        return (
            deck
            if deck or not site.gets_starter
            else self._current(connection, Corpus.STARTER, site, version)
        )

    def deal(self, connection: Connection, site: Site) -> tuple[Grid, list[bytes]] | None:
        """A grid and its tiles as stored, or None from an empty pool."""
        while deck := self.deck(connection, site):
            grid = deck.draw()
            if jpegs := self._load(connection, grid.tile_ids):
                return grid, jpegs
            self._decks = {}  # A tile was retired a moment ago.
        return None

    def _current(self, connection: Connection, corpus: Corpus, site: Site, version: int) -> Deck:
        with self._reloading:
            loaded = self._decks.get(key := (corpus, site.recipe_id))
            if loaded is None or loaded[0] < version:
                loaded = self._decks[key] = version, Deck.load(connection, *key)
            return loaded[1]

    def _load(self, connection: Connection, tile_ids: Sequence[int]) -> list[bytes] | None:
        if len(self._jpegs) > _CACHED_TILES:
            self._jpegs = {}  # Draws are uniform, so no tile deserves its place more than another.
        cache = self._jpegs
        if missing := [tile_id for tile_id in tile_ids if tile_id not in cache]:
            cache.update(connection.execute(_JPEGS, {"ids": missing}).all())
        jpegs = [cache[tile_id] for tile_id in tile_ids if tile_id in cache]
        return jpegs if len(jpegs) == len(tile_ids) else None
