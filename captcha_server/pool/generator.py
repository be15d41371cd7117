"""Making tiles a batch at a time, for the background tasks and for `generate`."""

import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

from sqlalchemy import Engine

from captcha_server.corpus.categories import count_sources
from captcha_server.corpus.readiness import shortage
from captcha_server.errors import CaptchaError
from captcha_server.pool.device_lock import locked_for_command
from captcha_server.pool.recipe_book import SavedRecipe, active_recipe
from captcha_server.pool.supplies import OWN, Supply, default_supply
from captcha_server.settings import Settings
lazy from captcha_server.pool.tile_maker import TileMaker

_HOPELESS_STREAK = 48


class Generator:
    def __init__(self, engine: Engine, settings: Settings) -> None:
        self.engine, self.settings = engine, settings
        self._streaks: Counter[tuple[Supply, int]] = Counter()
        self._faults: dict[int, Counter[str]] = defaultdict(Counter)

    @cached_property
    def maker(self) -> TileMaker:
        """A generator with a full pool never asks for this, and so never loads torch."""
        return TileMaker(self.engine, self.settings)

    def default_supply(self) -> Supply:
        with self.engine.connect() as connection:
            return default_supply(connection)

    def generate(self, count: int, supply: Supply | None = None) -> Iterator[int]:
        """Admit `count` tiles, from the operator's corpus if there is one. Yields each batch's number."""
        with self.engine.connect() as connection:
            meant_own = supply is OWN or (not supply and count_sources(connection, OWN.corpus))
            if meant_own and not OWN.is_ready(connection):
                raise CaptchaError(shortage(connection) or "There is no corpus. `corpus add` imports one.")
        return self._batches(supply or self.default_supply(), count)

    def _batches(self, supply: Supply, count: int) -> Iterator[int]:
        with locked_for_command(self.settings):
            while count:
                admitted = self.run_batch(supply, count)
                if admitted is None:
                    time.sleep(1)  # All that is left is in another generator's hands.
                    continue
                count -= admitted
                yield admitted

    def run_batch(
        self,
        supply: Supply,
        wanted: int | None = None,
        saved: SavedRecipe | None = None,
        pause: Callable[[], object] = lambda: None,
    ) -> int | None:
        """Make and store the next batch. Returns how many tiles were admitted, or None if none is owed."""
        saved = saved or active_recipe(self.engine)
        if (faults := supply.restock(self, saved, wanted, pause)) is None:
            return None
        self._faults[saved.id].update(filter(None, faults))
        admitted, key = faults.count(None), (supply, saved.id)
        self._streaks[key] = 0 if admitted else self._streaks[key] + len(faults)
        if self._streaks[key] >= _HOPELESS_STREAK:
            del self._streaks[key]
            raise self.hopeless(saved, f"its last {_HOPELESS_STREAK} tiles were all rejected")
        return admitted

    def rejections(self, saved: SavedRecipe) -> str:
        return "; ".join(f"{fault}: {count}" for fault, count in self._faults[saved.id].most_common())

    def hopeless(self, saved: SavedRecipe, cause: str) -> CaptchaError:
        faults = f" ({self.rejections(saved)})" if self.rejections(saved) else ""
        return CaptchaError(
            f"Recipe {saved} cannot stock the pool: {cause}{faults}. Add pictures or try another recipe."
        )


@dataclass(frozen=True)
class JobContext:
    """What a job works with."""

    engine: Engine
    settings: Settings
    generator: Generator
    progress: Callable[..., None]
    """Takes the share done and the result so far, either of which may be None. Raises once cancelled."""
