"""Choosing which pool gets the next batch, and keeping each recipe's approval up to date."""

import logging
import time
from collections import deque
from collections.abc import Callable

from sqlalchemy import Engine
from sqlalchemy.exc import OperationalError

from captcha_server.audit.approval import judge_recipe
from captcha_server.challenges.sites import list_sites
from captcha_server.db.schema import recipes
from captcha_server.errors import CaptchaError
from captcha_server.pool.generator import Generator
from captcha_server.pool.recipe_book import SavedRecipe, active_recipe, list_recipes
from captcha_server.pool.serving import chosen_recipes, servable
from captcha_server.pool.status import describe_pool
from captcha_server.pool.supplies import DEMO, FOR_SITES, OWN, SCENES, Supply
from captcha_server.pool.tiles import retire_superseded
from captcha_server.settings import Settings
from captcha_server.tasks.presence import report_presence

_FIRST_REST, _LONGEST_REST = 50, 3600

type Pool = tuple[Supply, SavedRecipe]

log = logging.getLogger(__name__)


class Stocker:
    def __init__(self, engine: Engine, settings: Settings, generator: Generator) -> None:
        self._engine, self._settings, self._generator = engine, settings, generator
        self._rests: dict[Pool, tuple[float, float]] = {}
        self._last_batch: dict[Pool, float] = {}
        self._batches: deque[tuple[float, float]] = deque(maxlen=10)
        self.is_idle = False

    def step(self, pause: Callable[[], object] = lambda: None) -> bool:
        """Make one batch. False if none is owed. A failing pool holds up no other."""
        self.is_idle = not any(self._stock(*pool, pause) for pool in self._pools())
        if self.is_idle:
            with self._engine.connect() as connection:
                chosen = chosen_recipes(connection)
            for supply in (OWN, SCENES, DEMO):
                retire_superseded(self._engine, supply.corpus, chosen)
        return not self.is_idle

    def _pools(self) -> list[Pool]:
        """Every pool to keep stocked, the most urgent first. Those that are equally urgent take turns."""
        active, book = active_recipe(self._engine), {each.id: each for each in list_recipes(self._engine)}
        ranks: dict[Pool, int] = {}
        with self._engine.connect() as connection:
            ready = [supply for supply in FOR_SITES["own"] if supply.is_ready(connection)]
            stocks = {supply: servable(connection, supply.corpus) for supply in (*ready, DEMO)}
        choices = {(FOR_SITES[site.pictures], site.recipe_id) for site in list_sites(self._engine)}
        for supplies, recipe_id in choices | {(FOR_SITES["own"], None)}:
            first, *fallbacks = (supply for supply in supplies if supply in ready)
            is_served = any(stocks[supply].recipe_for() for supply in (first, *fallbacks))
            # Scenes are the quickest to make, so they come first for a site that has nothing at all.
            wanted = {(first, book[recipe_id or active.id]): 2}
            wanted |= {(supply, active): 3 if is_served else 0 for supply in fallbacks}
            wanted |= {(first, active): 0} if not (is_served or fallbacks) else {}
            if stand_in := stocks[first].recipe_for(recipe_id):  # It serves until the chosen recipe can.
                wanted.setdefault((first, book[stand_in]), 3)
            ranks |= {pool: min(rank, ranks.get(pool, rank)) for pool, rank in wanted.items()}
        ranks[DEMO, active] = 2 if stocks[DEMO].recipe_for() else 1
        return sorted(ranks, key=lambda pool: (ranks[pool], self._last_batch.get(pool, 0)))

    def _stock(self, supply: Supply, saved: SavedRecipe, pause: Callable[[], object]) -> bool:
        pool = supply, saved
        until, rest = self._rests.get(pool, (0, _FIRST_REST / 2))
        if saved.fault and time.monotonic() < until:
            return False
        try:
            verdict = None if supply is DEMO else judge_recipe(self._generator, supply, saved)
            started = time.monotonic()
            hopeless = verdict and verdict.is_hopeless
            admitted = None if hopeless else self._generator.run_batch(supply, saved=saved, pause=pause)
        except OperationalError, OSError:
            raise  # No fault of the recipe's.
        except Exception as error:
            rest = min(2 * rest, _LONGEST_REST) if saved.fault else _FIRST_REST
            self._rests[pool] = time.monotonic() + rest, rest
            log.error("The generator will try again. %s", error, exc_info=not isinstance(error, CaptchaError))
            self._record_fault(saved, str(error))
            return False
        self._rests.pop(pool, None)
        if all(failing != saved for _, failing in self._rests):
            self._record_fault(saved, None)
        if admitted is not None:
            self._last_batch[pool] = time.monotonic()
            self._report(supply, admitted, time.monotonic() - started)
        return admitted is not None

    def _report(self, supply: Supply, admitted: int, seconds: float) -> None:
        self._batches.append((admitted, seconds))
        made, seconds = map(sum, zip(*self._batches, strict=True))
        device = str(self._generator.maker.device)
        report_presence(self._engine, self._settings, device=device, tiles_an_hour=3600 * made / seconds)
        log.info("Admitted %d tiles. %s", admitted, describe_pool(self._engine, supply))

    def _record_fault(self, saved: SavedRecipe, fault: str | None) -> None:
        if fault != saved.fault:
            with self._engine.begin() as connection:
                connection.execute(recipes.update().where(recipes.c.id == saved.id).values(fault=fault))
