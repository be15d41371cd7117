"""Keeping every wanted recipe stocked and gated, a batch at a time."""

import logging
import time
from collections import deque
from collections.abc import Callable

from sqlalchemy import Engine
from sqlalchemy.exc import OperationalError

from captcha_server.audit.approval import judge_recipe
from captcha_server.db.schema import Corpus, recipes
from captcha_server.errors import CaptchaError
from captcha_server.pool.generator import Generator
from captcha_server.pool.recipe_book import SavedRecipe, active_recipe, list_recipes
from captcha_server.pool.retirement import retire_superseded
from captcha_server.pool.serving import chosen_recipes, servable
from captcha_server.pool.status import describe_pool
from captcha_server.pool.supplies import OWN
from captcha_server.settings import Settings
from captcha_server.tasks.presence import report_presence

_FIRST_REST, _LONGEST_REST = 50, 3600

log = logging.getLogger(__name__)


class Stocker:
    def __init__(self, engine: Engine, settings: Settings, generator: Generator) -> None:
        self._engine, self._settings, self._generator = engine, settings, generator
        self._rests: dict[int, tuple[float, float]] = {}
        self._last = 0
        self._batches: deque[tuple[float, float]] = deque(maxlen=10)

    def step(self, pause: Callable[[], object] = lambda: None) -> bool:
        """Make one batch. False if none is owed. Recipes take turns, and a failing one holds up no other."""
        corpus, default = self._generator.choose_corpus(), active_recipe(self._engine)
        with self._engine.connect() as connection:
            if not OWN.is_ready(connection):
                return False
        book = {saved.id: saved for saved in list_recipes(self._engine)}
        with self._engine.connect() as connection:
            chosen = chosen_recipes(connection)
        for recipe_id in sorted(chosen, key=lambda key: (key <= self._last, key)):
            if self._stock(corpus, book[recipe_id], pause):
                return True
        with self._engine.connect() as connection:
            stand_in = servable(connection, corpus).recipe_for()
        if stand_in and stand_in != default.id:
            # The active recipe cannot take over, so the one that serves instead needs worn tiles renewed.
            return self._stock(corpus, book[stand_in], pause)
        retire_superseded(self._engine, corpus, chosen)
        return False

    def _stock(self, corpus: Corpus, saved: SavedRecipe, pause: Callable[[], object]) -> bool:
        until, rest = self._rests.get(saved.id, (0, _FIRST_REST / 2))
        if saved.fault and time.time() < until:
            return False
        try:
            verdict = judge_recipe(self._engine, self._settings, OWN, saved) if corpus is Corpus.OWN else None
            started = time.monotonic()
            hopeless = verdict and verdict.is_hopeless
            admitted = None if hopeless else self._generator.run_batch(corpus, saved=saved, pause=pause)
        except OperationalError, OSError:
            raise  # No fault of the recipe's.
        except Exception as error:
            rest = min(2 * rest, _LONGEST_REST) if saved.fault else _FIRST_REST
            self._rests[saved.id] = time.time() + rest, rest
            log.error("The generator will try again. %s", error, exc_info=not isinstance(error, CaptchaError))
            self._record_fault(saved, str(error))
            return False
        self._record_fault(saved, None)
        if admitted is not None:
            self._last = saved.id
            self._batches.append((admitted, time.monotonic() - started))
            made, seconds = map(sum, zip(*self._batches, strict=True))
            device = str(self._generator.maker.device)
            report_presence(self._engine, self._settings, device=device, tiles_an_hour=3600 * made / seconds)
            log.info("Admitted %d tiles. %s", admitted, describe_pool(self._engine, OWN))
        return admitted is not None

    def _record_fault(self, saved: SavedRecipe, fault: str | None) -> None:
        if fault != saved.fault:
            with self._engine.begin() as connection:
                connection.execute(recipes.update().where(recipes.c.id == saved.id).values(fault=fault))
