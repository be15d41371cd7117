"""Keeping the operator's corpus stocked with tiles.

What the pool is owed is worked out from the tables each time, so a crash can lose nothing.
"""

import math
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain, islice

from msgspec import structs
from sqlalchemy import ColumnElement, Connection, Engine, Update, case, exists, func, select, tuple_

from captcha_server.balance import Direction, askable
from captcha_server.corpus.readiness import MAX_REJECTIONS, REST_SECONDS, has_fair_decoy
from captcha_server.db import restocking
from captcha_server.db.schema import Corpus, categories, pool_state, sources, tiles
from captcha_server.pool.leases import holding, is_leased, leasing
from captcha_server.pool.planning import Planner
from captcha_server.pool.recipe_book import SavedRecipe
from captcha_server.pool.tiles import is_worn, retire_worn, store_tile
from captcha_server.recipes import Recipe
from captcha_server.settings import Settings
lazy from captcha_server.corpus.decoys import swap_decoy
lazy from captcha_server.pool.admission import Candidate
lazy from captcha_server.pool.generator import Generator

_RETRY_DECIBELS, _LEAST_RETRY_CLARITY = 2, 14


@dataclass(frozen=True)
class Order:
    source_id: int
    direction: Direction
    replaces: int | None = None
    """The source whose worn tiles leave when this order's tile is admitted."""
    is_retry: bool = False


def rejections_by(recipe_id: int) -> ColumnElement[int]:
    """A source's rejections in a row. One recipe's must not keep it from another."""
    return case((sources.c.rejected_by == recipe_id, sources.c.rejections), else_=0)


class Inventory:
    """One corpus's sources by what they have of one recipe. Lists put the least exposed first."""

    def __init__(self, connection: Connection, settings: Settings, corpus: Corpus, recipe_id: int) -> None:
        now = time.time()
        newest = select(func.coalesce(func.max(tiles.c.id), 0)).scalar_subquery()
        newest_tile, self.restores = connection.execute(select(newest, pool_state.c.restores)).one()
        of_recipe = (tiles.c.source_id == sources.c.id) & (tiles.c.recipe_id == recipe_id)
        self.still_owed = ~exists().where(of_recipe, tiles.c.id > newest_tile) & exists().where(
            pool_state.c.restores == self.restores
        )
        """The condition for no other generator, and no restore, to have come to a source since."""
        tile_count, rejections = func.count(tiles.c.id), rejections_by(recipe_id)
        rows = connection.execute(
            select(
                sources.c.id,
                sources.c.category_id,
                sources.c.decoy_id,
                is_leased(sources),
                (rejections >= MAX_REJECTIONS) & (sources.c.rejected_at > now - REST_SECONDS),
                rejections > 0,
                tile_count,
                tile_count.filter(is_worn(settings)),
            )
            .join(categories, categories.c.id == sources.c.category_id)
            .outerjoin(tiles, of_recipe)
            .where(categories.c.corpus == corpus, has_fair_decoy())
            .where(sources.c.set_aside_at.is_(None))
            .group_by(sources.c.id)
            .order_by(tile_count, rejections, sources.c.showings, sources.c.pixel_digest)
        )
        self._depth = settings.pool_depth
        self.in_hand = 0
        self.resting = 0
        self._stocked: Counter[Direction] = Counter()
        self._spare: dict[Direction, list[Order]] = defaultdict(list)
        self._rejected: list[Order] = []
        self._worn: list[tuple[Order, bool]] = []
        self._tiled: list[Order] = []
        for source_id, category, decoy, leased, resting, rejected, count, worn in rows:
            order = Order(source_id, (category, decoy), is_retry=bool(rejected))
            self.in_hand += leased
            self.resting += resting
            self._stocked[order.direction] += bool(count or leased)
            if leased:
                continue
            if worn:
                self._worn.append((order, resting))
            elif not resting:
                (
                    self._tiled if count else self._rejected if rejected else self._spare[order.direction]
                ).append(order)
        self.serves = askable(self._stocked)

    def owed(self, wanted: int | None) -> Iterator[Order]:
        """Orders, the most urgent first: up to the pool's depth, or towards `wanted` tiles at any depth."""
        first = self._planned(wanted)
        # A source that failed once mostly fails again. Once grids can be drawn, it waits for all other work.
        if self.serves and (order := next(first, None)):
            yield from chain([order], first)
        else:
            for order in self._rejected:
                self._spare[order.direction].append(order)
            yield from self._planned(wanted)
            if wanted:
                yield from (order for order in self._tiled if self.serves[order.direction])

    def _planned(self, wanted: int | None) -> Iterator[Order]:
        planner = Planner(self._stocked, Counter({way: len(orders) for way, orders in self._spare.items()}))
        if not self.serves:  # Visitors are waiting, so no other tile may share these batches.
            yield from self._from_spare(planner.open_questions(budget=0))
            return
        yield from self._from_spare(planner.open_questions(wanted or math.inf))
        yield from self._renewals()
        yield from self._from_spare(planner.deepen(math.inf if wanted else self._depth))

    def _from_spare(self, directions: Iterator[Direction]) -> Iterator[Order]:
        return (self._spare[way].pop(0) for way in directions if self._spare[way])

    def _renewals(self) -> Iterator[Order]:
        """A worn source hands its place to a spare one, which spreads exposure, or else gets new noise."""
        for order, resting in self._worn:
            if spare := self._spare[order.direction]:
                yield replace(spare.pop(0), replaces=order.source_id)
            elif not resting:
                yield replace(order, replaces=order.source_id)


def restock_corpus(
    generator: Generator, corpus: Corpus, saved: SavedRecipe, wanted: int | None, pause: Callable[[], object]
) -> list[str | None] | None:
    """Make and store one batch. Return each tile's fault, or None if no tile is owed."""
    engine = generator.engine
    with engine.connect() as connection:
        inventory = Inventory(connection, generator.settings, corpus, saved.id)
    owed = inventory.owed(wanted)
    if not (first := next(owed, None)):
        if not inventory.in_hand and (wanted or not inventory.serves):
            cause = f"too few pictures are left after {inventory.resting} failed {MAX_REJECTIONS} times"
            raise generator.hopeless(saved, cause)
        return None
    maker = generator.maker
    maker.notice_restores(inventory.restores)
    size = maker.batcher(saved.recipe).size * maker.batches_a_claim
    orders = claim_orders(engine, inventory, chain([first], owed), min(size, wanted or size))
    with holding(engine, _sources_of(orders)):
        made: dict[int, Candidate] = {}
        for is_retry, recipe in ((False, saved.recipe), (True, _with_larger_budget(saved.recipe))):
            alike = {order.source_id: order.direction for order in orders if order.is_retry == is_retry}
            made |= maker.make(recipe, maker.corpus, alike, pause) if alike else {}
        with restocking(engine) as connection:
            return [
                _store(connection, generator.settings, saved, order, made[order.source_id])
                for order in sorted(orders, key=lambda order: order.source_id)
                if order.source_id in made and _is_still_owed(connection, inventory, order)
            ]


def claim_orders(engine: Engine, inventory: Inventory, owed: Iterable[Order], size: int) -> list[Order]:
    """Lease the sources of the next batch, so that no other generator makes the same tiles."""
    orders = list(islice(owed, size))
    unheld = leasing(_sources_of(orders)).where(~is_leased(sources), inventory.still_owed)
    with engine.begin() as connection:
        claimed = {None, *connection.scalars(unheld.returning(sources.c.id))}
    return [order for order in orders if {order.source_id, order.replaces} <= claimed]


def _sources_of(orders: Iterable[Order]) -> Update:
    # Rows are locked in id order, as the web workers' counts lock them, or PostgreSQL could deadlock.
    source_ids = {key for order in orders for key in (order.source_id, order.replaces) if key}
    in_order = select(sources.c.id).where(sources.c.id.in_(source_ids)).order_by(sources.c.id)
    return sources.update().where(sources.c.id.in_(in_order.with_for_update(key_share=True).correlate(None)))


def _with_larger_budget(recipe: Recipe) -> Recipe:
    """For a source that was rejected, since the same budget mostly fails again."""
    clarity = max(recipe.clarity - _RETRY_DECIBELS, min(recipe.clarity, _LEAST_RETRY_CLARITY))
    epsilon = min(64, recipe.epsilon * 10 ** (_RETRY_DECIBELS / 20))
    return structs.replace(recipe, clarity=clarity, epsilon=epsilon)


def _is_still_owed(connection: Connection, inventory: Inventory, order: Order) -> bool:
    """The corpus or the pool may have changed while the batch was in hand."""
    unchanged = tuple_(*sources.c["id", "category_id", "decoy_id"]) == (order.source_id, *order.direction)
    return bool(
        connection.scalar(select(sources.c.id).where(unchanged, has_fair_decoy(), inventory.still_owed))
    )


def _store(
    connection: Connection, settings: Settings, saved: SavedRecipe, order: Order, candidate: Candidate
) -> str | None:
    source = sources.update().where(sources.c.id == order.source_id)
    if fault := candidate.fault:
        rejection = {"rejected_at": time.time(), "rejected_by": saved.id, "rejected_for": fault}
        connection.execute(source.values(rejections=rejections_by(saved.id) + 1, **rejection))
        swap_decoy(connection, order.source_id)
        return fault
    connection.execute(source.where(sources.c.rejected_by == saved.id).values(rejections=0))
    if order.replaces:
        retire_worn(connection, settings, order.replaces, saved.id)
    store_tile(
        connection, candidate.jpeg, source_id=order.source_id, recipe_id=saved.id, **candidate.measures
    )
    return None
