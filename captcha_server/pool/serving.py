"""Which stored tiles are in service. The generator and the web workers must agree on that."""

from collections import Counter, defaultdict
from typing import NamedTuple

from sqlalchemy import Connection, func, select, union

from captcha_server.balance import Direction, askable
from captcha_server.db.schema import Corpus, categories, pool_state, sites, sources, tiles, verdicts


class ServedSource(NamedTuple):
    id: int
    category: int
    decoy: int
    tile_ids: list[int]


class Stock(NamedTuple):
    sizes: dict[int, int]
    """How many sources each recipe can put in service."""
    approved: set[int]
    """The recipes that may serve."""
    active: int | None

    def recipe_for(self, chosen: int | None = None) -> int | None:
        """The recipe that serves those who chose this one, or who follow the active one.

        A recipe takes over at half the largest stock, since a small pool is quickly learned.
        """
        sizes = {key: size for key, size in self.sizes.items() if size and key in self.approved}
        largest = max(sizes, key=lambda key: (sizes[key], key), default=None)
        ready = (
            key for key in (chosen, self.active) if key in sizes and 2 * sizes[key] >= max(sizes.values())
        )
        return next(ready, largest)


def servable(connection: Connection, corpus: Corpus) -> Stock:
    """The demo protects nothing, so its recipe needs no approval."""
    # With a subquery, PostgreSQL takes quadratic time until it has statistics of a new pool.
    rows = connection.execute(
        select(
            tiles.c.recipe_id, sources.c.category_id, sources.c.decoy_id, func.count(sources.c.id.distinct())
        )
        .join(sources, sources.c.id == tiles.c.source_id)
        .join(categories, categories.c.id == sources.c.category_id)
        .where(categories.c.corpus == corpus, sources.c.set_aside_at.is_(None))
        .group_by(tiles.c.recipe_id, sources.c.category_id, sources.c.decoy_id)
    )
    directions: dict[int, Counter[Direction]] = defaultdict(Counter)
    for recipe_id, category, decoy, count in rows:
        directions[recipe_id][category, decoy] = count
    passed = connection.scalars(
        select(verdicts.c.recipe_id).where(verdicts.c.passed, verdicts.c.corpus == corpus)
    )
    return Stock(
        {
            recipe_id: askable(counts, corpus.serves_in_pairs).total()
            for recipe_id, counts in directions.items()
        },
        set(directions if corpus is Corpus.DEMO else passed),
        connection.scalar(select(pool_state.c.recipe_id)),
    )


def chosen_recipes(connection: Connection) -> set[int]:
    """The active recipe, and those that sites have of their own."""
    chosen = connection.scalars(union(select(pool_state.c.recipe_id), select(sites.c.recipe_id)))
    return {recipe_id for recipe_id in chosen if recipe_id}


def in_service(connection: Connection, corpus: Corpus, recipe_id: int) -> list[ServedSource]:
    """The sources that a recipe could serve. Where partners are short, the least exposed win."""
    rows = connection.execute(
        select(sources.c.id, sources.c.category_id, sources.c.decoy_id, tiles.c.id)
        .join(tiles, tiles.c.source_id == sources.c.id)
        .join(categories, categories.c.id == sources.c.category_id)
        .where(
            tiles.c.recipe_id == recipe_id, categories.c.corpus == corpus, sources.c.set_aside_at.is_(None)
        )
        .order_by(sources.c.showings, sources.c.id)
    )
    stock: dict[Direction, dict[int, list[int]]] = defaultdict(dict)
    for source_id, category, decoy, tile_id in rows:
        stock[category, decoy].setdefault(source_id, []).append(tile_id)
    counts = askable({way: len(tiled) for way, tiled in stock.items()}, corpus.serves_in_pairs)
    return [
        ServedSource(source_id, *direction, tile_ids)
        for direction, count in counts.items()
        for source_id, tile_ids in list(stock[direction].items())[:count]
    ]


def serving(
    connection: Connection, corpus: Corpus, chosen: int | None = None
) -> tuple[int | None, list[ServedSource]]:
    """The one recipe that serves a corpus to a site, and its sources."""
    recipe_id = servable(connection, corpus).recipe_for(chosen)
    return recipe_id, in_service(connection, corpus, recipe_id) if recipe_id else []
