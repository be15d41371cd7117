"""Keeping a pool of scenes stocked. A scene has one tile, and both are deleted when the tile retires.

Two generators need no lease here: at worst, each makes a scene where one would have done.
"""

import random
import time
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

from sqlalchemy import Connection, Engine, Table, func, select

from captcha_server.balance import MIN_PAIRS, Direction, askable
from captcha_server.corpus.categories import ensure_category
from captcha_server.corpus.names import name_key
from captcha_server.db import restocking
from captcha_server.db.schema import Corpus, categories, source_pictures, sources, tile_pictures, tiles
from captcha_server.pool.own_surrogates import tuning_round
from captcha_server.pool.recipe_book import SavedRecipe
from captcha_server.pool.serving import servable
from captcha_server.pool.tiles import is_worn
from captcha_server.scenes.names import OBJECTS
from captcha_server.settings import Settings
lazy from captcha_server.corpus.sources import NewSource
lazy from captcha_server.pool.admission import Candidate
lazy from captcha_server.pool.generator import Generator

DEMO_SCENES = 72
_SCENES_AN_OBJECT = 9
"""An object comes into use once there are this many scenes for each, so that its question fills a grid."""

_UNPREDICTABLE = random.SystemRandom()
_TILED = sources.join(tiles).join(categories, categories.c.id == sources.c.category_id)


class Order(NamedTuple):
    direction: Direction
    """The objects in front and behind, as places in OBJECTS."""
    replaces: int | None = None
    """The scene that retires when this one is admitted."""


def restock_scenes(
    generator: Generator, corpus: Corpus, saved: SavedRecipe, wanted: int | None, pause: Callable[[], object]
) -> list[str | None] | None:
    """Make and store one batch. Return each tile's fault, or None if no tile is owed."""
    engine, settings = generator.engine, generator.settings
    tuning = tuning_round(settings, saved.recipe)
    with engine.connect() as connection:
        stock = SceneStock(connection, settings, corpus, saved, tuning)
        if not (wanted or stock.orders(connection, 1)):
            return None
        maker, recipe = generator.maker, saved.recipe
        size = maker.batcher(recipe).size * maker.batches_a_claim
        orders = stock.additions(min(size, wanted), wanted) if wanted else stock.orders(connection, size)
    made = maker.make(recipe, maker.fresh_scenes, dict(enumerate(order.direction for order in orders)), pause)
    maker.fresh_scenes.pull(recipe).calibrate([candidate.lean for candidate in made.values()])
    admitted = [(orders[index], candidate) for index, candidate in made.items() if not candidate.fault]
    if admitted:
        store_scenes(engine, corpus, admitted, recipe_id=saved.id, tuning=tuning)
    return [candidate.fault for candidate in made.values()]


class SceneStock:
    """One recipe's scenes in one pool, and what they lack."""

    def __init__(
        self, connection: Connection, settings: Settings, corpus: Corpus, saved: SavedRecipe, tuning: int
    ) -> None:
        self._these = (categories.c.corpus == corpus) & (tiles.c.recipe_id == saved.id)
        self._objects = _objects_by_category(connection, corpus)
        both = sources.c.category_id, sources.c.decoy_id
        rows = connection.execute(
            select(*both, func.count()).select_from(_TILED).where(self._these).group_by(*both)
        )
        self._counts = Counter({(self._objects[front], self._objects[back]): n for front, back, n in rows})
        untuned = (tiles.c.tuning == 0) & bool(tuning)
        if (
            corpus is Corpus.DEMO
        ):  # It keeps revealed scenes, or it would hand out new labelled ones for ever.
            self._least = self._full = min(DEMO_SCENES, settings.scenes)
            self._due = is_worn(settings, showings=False) | untuned
            return
        self._due = is_worn(settings) | untuned | (sources.c.reveals > 0)
        self._full = settings.scenes
        self._least = min(self._full, _SCENES_AN_OBJECT * len(OBJECTS))
        if (
            saved.recipe.own_surrogates and not tuning
        ):  # These will all be replaced, and tuning needs the time.
            self._full = self._least

    def orders(self, connection: Connection, most: int) -> list[Order]:
        """The most urgent first: scenes to ask for every object, then renewals, then depth."""
        total = self._counts.total()
        if total < self._least or not askable(self._counts, in_pairs=False):
            most = min(most, self._least - total) if total < self._least else most
            return self.additions(most, most)
        renewals = self._renewals(connection, most)
        room = min(most - len(renewals), self._full - total)
        return renewals + (self.additions(room, room) if room > 0 else [])

    def additions(self, count: int, planned: int) -> list[Order]:
        """The first `count` of `planned` more scenes, each of the two objects that have the fewest."""
        total = self._counts.total()
        if total < 2 * MIN_PAIRS:  # Coins could leave the very first question without a true scene.
            first, second = next(iter(self._counts), None) or _UNPREDICTABLE.sample(range(len(OBJECTS)), 2)
            lacking = Counter({(first, second): MIN_PAIRS, (second, first): MIN_PAIRS}) - self._counts
            ways = list(lacking.elements())
            return [Order(way) for way in _UNPREDICTABLE.sample(ways, min(count, len(ways)))]
        scenes: Counter[int] = Counter()
        for way, number in self._counts.items():
            scenes.update(dict.fromkeys(way, number))
        unused = [index for index in range(len(OBJECTS)) if index not in scenes]
        joining = min(len(unused), (total + planned) // _SCENES_AN_OBJECT - len(scenes))
        in_use, orders = [*scenes, *_UNPREDICTABLE.sample(unused, max(0, joining))], []
        for _ in range(count):
            pair = sorted(in_use, key=lambda index: scenes[index] + _UNPREDICTABLE.uniform(0, 4))[:2]
            scenes.update(pair)
            orders.append(Order(_either_way(*pair)))
        return orders

    def _renewals(self, connection: Connection, most: int) -> list[Order]:
        """Scenes whose labels a pass revealed retire first."""
        due = (
            select(*sources.c["id", "category_id", "decoy_id"])
            .select_from(_TILED)
            .where(self._these, self._due)
        )
        rows = connection.execute(due.order_by(sources.c.reveals.desc(), sources.c.id).limit(most))
        return [Order(_either_way(self._objects[a], self._objects[b]), key) for key, a, b in rows]


def retire_due_scenes(engine: Engine, settings: Settings, recipe_id: int, most: int) -> None:
    """Retire revealed and worn scenes for as many that came from elsewhere, unless few would be left."""
    these = (categories.c.corpus == Corpus.SCENES) & (tiles.c.recipe_id == recipe_id)
    due = select(sources.c.id).select_from(_TILED).where(these, is_worn(settings) | (sources.c.reveals > 0))
    with restocking(engine) as connection:
        before = servable(connection, Corpus.SCENES).sizes.get(recipe_id, 0)
        retiring = connection.scalars(due.order_by(sources.c.reveals.desc()).limit(most)).all()
        connection.execute(sources.delete().where(sources.c.id.in_(retiring)))
        if servable(connection, Corpus.SCENES).sizes.get(recipe_id, 0) < (before - len(retiring)) / 2:
            connection.rollback()


def store_scenes(
    engine: Engine, corpus: Corpus, admitted: Sequence[tuple[Order, Candidate]], **tile_columns: int
) -> None:
    """Store a batch in a few statements, since a GPU makes hundreds of tiles a second."""
    orders, candidates = zip(*admitted, strict=True)
    with ThreadPoolExecutor() as encoders:
        scenes = list(encoders.map(lambda candidate: NewSource.of(candidate.clean, "scene"), candidates))
    with restocking(engine) as connection:
        ids = {index: key for key, index in _objects_by_category(connection, corpus).items()}
        for index in {index for order in orders for index in order.direction} - ids.keys():
            ids[index] = ensure_category(connection, corpus, OBJECTS[index])
        connection.execute(
            sources.delete().where(sources.c.id.in_({order.replaces or 0 for order in orders}))
        )
        rows = [
            {
                "category_id": ids[front],
                "decoy_id": ids[back],
                **vars(scene),
                **vars(candidate),
                **tile_columns,
            }
            for ((front, back), _), scene, candidate in zip(orders, scenes, candidates, strict=True)
        ]
        _insert(connection, sources, rows, id_as="source_id")
        _insert(connection, source_pictures, rows)
        _insert(connection, tiles, rows, id_as="tile_id", created_at=time.time())
        _insert(connection, tile_pictures, rows)


def _insert(
    connection: Connection, table: Table, rows: Sequence[dict[str, Any]], id_as: str = "", **common: Any
) -> None:
    """Insert the table's columns of each row, and note each new id in its row under `id_as`."""
    columns = rows[0].keys() & table.c.keys()
    values = [{column: row[column] for column in columns} | common for row in rows]
    if not id_as:
        connection.execute(table.insert(), values)
        return
    ids = connection.scalars(table.insert().returning(table.c.id, sort_by_parameter_order=True), values)
    for row, new_id in zip(rows, ids, strict=True):
        row[id_as] = new_id


def _either_way(first: int, second: int) -> Direction:
    return _UNPREDICTABLE.choice([(first, second), (second, first)])


def _objects_by_category(connection: Connection, corpus: Corpus) -> dict[int, int]:
    places = {name_key(name): index for index, name in enumerate(OBJECTS)}
    rows = connection.execute(select(categories.c.id, categories.c.key).where(categories.c.corpus == corpus))
    return {category_id: places[key] for category_id, key in rows}
