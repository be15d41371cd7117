"""Which stored tiles are in service. The generator and the web workers must agree on that."""

from collections import defaultdict
from typing import NamedTuple

from sqlalchemy import Connection, select

from captcha_server.balance import Direction, askable
from captcha_server.db.schema import Corpus, categories, pool_state, sources, tiles


class ServedSource(NamedTuple):
    id: int
    category: int
    decoy: int
    tile_ids: list[int]


def in_service(connection: Connection, corpus: Corpus) -> dict[int, list[ServedSource]]:
    """For each recipe, the sources that it could serve. Where partners are short, the least exposed win."""
    rows = connection.execute(
        select(tiles.c.recipe_id, sources.c.id, sources.c.category_id, sources.c.decoy_id, tiles.c.id)
        .join(sources, sources.c.id == tiles.c.source_id)
        .join(categories, categories.c.id == sources.c.category_id)
        .where(categories.c.corpus == corpus, sources.c.set_aside_at.is_(None))
        .order_by(sources.c.showings, sources.c.id)
    )
    stock: dict[int, dict[Direction, dict[int, list[int]]]] = defaultdict(lambda: defaultdict(dict))
    for recipe_id, source_id, category, decoy, tile_id in rows:
        stock[recipe_id][category, decoy].setdefault(source_id, []).append(tile_id)
    return {
        recipe_id: [
            ServedSource(source_id, *direction, tile_ids)
            for direction, count in askable({way: len(tiled) for way, tiled in directions.items()}).items()
            for source_id, tile_ids in list(directions[direction].items())[:count]
        ]
        for recipe_id, directions in stock.items()
    }


def serving(connection: Connection, corpus: Corpus) -> tuple[int | None, list[ServedSource]]:
    """The one recipe that serves a corpus, and its sources.

    The active recipe takes over at half the largest stock, since a small pool is quickly learned.
    """
    active = connection.scalar(select(pool_state.c.recipe_id))
    stock = {recipe_id: served for recipe_id, served in in_service(connection, corpus).items() if served}
    if not stock:
        return None, []
    largest = max(stock, key=lambda recipe_id: len(stock[recipe_id]))
    chosen = active if active in stock and 2 * len(stock[active]) >= len(stock[largest]) else largest
    return chosen, stock[chosen]
