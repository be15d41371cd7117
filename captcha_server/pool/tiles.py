"""Storing tiles, and retiring them. None leaves the pool before its replacement is in service."""

import time
from collections.abc import Collection

from sqlalchemy import ColumnElement, Connection, Engine, exists, select

from captcha_server.corpus.categories import in_corpus
from captcha_server.db import changing_pool
from captcha_server.db.schema import Corpus, sources, tile_pictures, tiles
from captcha_server.pool.serving import chosen_recipes, servable
from captcha_server.settings import Settings


def store_tile(connection: Connection, jpeg: bytes, **columns: float) -> int:
    row = {"created_at": time.time(), **columns}
    tile_id: int = connection.execute(tiles.insert().returning(tiles.c.id), row).scalar_one()
    connection.execute(tile_pictures.insert(), {"tile_id": tile_id, "jpeg": jpeg})
    return tile_id


def is_worn(settings: Settings, *, showings: bool = True) -> ColumnElement[bool]:
    """The condition for a tile to be too old, or to have been shown too often."""
    too_old = tiles.c.created_at < time.time() - settings.tile_days * 24 * 3600
    return too_old | (tiles.c.showings >= settings.tile_showings) if showings else too_old


def retire_worn(connection: Connection, settings: Settings, source_id: int, recipe_id: int) -> None:
    of_source = (tiles.c.source_id == source_id) & (tiles.c.recipe_id == recipe_id)
    connection.execute(tiles.delete().where(of_source, is_worn(settings)))


def retire_superseded(engine: Engine, corpus: Corpus, chosen: Collection[int]) -> None:
    """Drop the tiles of recipes that nobody has chosen, provided that the active recipe has taken over."""
    of_corpus = tiles.c.source_id.in_(select(sources.c.id).where(in_corpus(corpus)))
    superseded = tiles.c.recipe_id.not_in(chosen) & of_corpus
    with engine.connect() as connection:
        if not connection.execute(select(tiles.c.id).where(superseded).limit(1)).first():
            return
    with changing_pool(engine) as connection:
        stock = servable(connection, corpus)
        if stock.recipe_for() == stock.active and chosen_recipes(connection) <= set(chosen):
            connection.execute(tiles.delete().where(superseded))
            if not corpus.serves_in_pairs:  # A scene is made for its one tile.
                untiled = ~exists().where(tiles.c.source_id == sources.c.id)
                connection.execute(sources.delete().where(in_corpus(corpus), untiled))
