"""Making tiles a batch at a time, for the schedule and for `generate`."""

import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from functools import cached_property
from itertools import chain
from typing import TYPE_CHECKING

from sqlalchemy import Connection, Engine, select, tuple_

from captcha_server.corpus.categories import count_sources
from captcha_server.corpus.readiness import has_fair_decoy, shortage, usable_sources
from captcha_server.db import restocking
from captcha_server.db.schema import Corpus, sources
from captcha_server.errors import CaptchaError
from captcha_server.pool.device_lock import locked_for_command
from captcha_server.pool.inventory import (
    MAX_REJECTIONS,
    Inventory,
    Job,
    claim_jobs,
    rejections_by,
    sources_of,
)
from captcha_server.pool.leases import holding
from captcha_server.pool.recipe_book import SavedRecipe, active_recipe
from captcha_server.pool.retirement import retire_worn
from captcha_server.pool.tiles import store_tile
from captcha_server.settings import Settings

if TYPE_CHECKING:
    from captcha_server.pool.admission import Candidate
    from captcha_server.pool.tile_maker import TileMaker

_HOPELESS_STREAK = 48


class Generator:
    def __init__(self, engine: Engine, settings: Settings) -> None:
        self._engine, self._settings = engine, settings
        self._streaks: Counter[int] = Counter()
        self._faults: dict[int, Counter[str]] = defaultdict(Counter)
        self._restores = 0

    @cached_property
    def maker(self) -> TileMaker:
        from captcha_server.pool.tile_maker import (
            TileMaker,  # A generator with a full pool never loads torch.
        )

        return TileMaker(self._engine, self._settings)

    def choose_corpus(self) -> Corpus:
        return Corpus.OWN

    def generate(self, count: int) -> Iterator[int]:
        """Admit `count` tiles, from the operator's corpus if there is one. Yields each batch's number."""
        with self._engine.connect() as connection:
            if count_sources(connection, Corpus.OWN) and not usable_sources(connection, Corpus.OWN):
                raise CaptchaError(shortage(connection))
        return self._batches(self.choose_corpus(), count)

    def _batches(self, corpus: Corpus, count: int) -> Iterator[int]:
        with locked_for_command(self._settings):
            while count:
                admitted = self.run_batch(corpus, count)
                if admitted is None:
                    time.sleep(1)  # All that is left is in another generator's hands.
                    continue
                count -= admitted
                yield admitted

    def run_batch(
        self,
        corpus: Corpus,
        wanted: int | None = None,
        saved: SavedRecipe | None = None,
        pause: Callable[[], object] = lambda: None,
    ) -> int | None:
        """Make and store the next batch. Returns how many tiles were admitted, or None if none is owed."""
        saved = saved or active_recipe(self._engine)
        with self._engine.connect() as connection:
            inventory = Inventory(connection, self._settings, corpus, saved.id)
        owed = inventory.owed(wanted)
        if not (first := next(owed, None)):
            if inventory.in_hand:
                return None
            if wanted or not inventory.serves:
                cause = f"too few pictures are left after {inventory.resting} failed {MAX_REJECTIONS} times"
                raise self._hopeless(saved, cause)
            return None
        if inventory.restores != self._restores:
            self._restores = inventory.restores
            self.maker.release()  # Its heads were fitted on what the ids meant before.
        size = self.maker.batcher(saved.recipe).size * self.maker.batches_a_claim
        jobs = claim_jobs(self._engine, inventory, chain([first], owed), min(size, wanted or size))
        with holding(self._engine, sources_of(jobs)):
            candidates = self.maker.make(saved.recipe, {j.source_id: j.direction for j in jobs}, pause)
            made = [(job, candidates[job.source_id]) for job in jobs if job.source_id in candidates]
            with restocking(self._engine) as connection:
                in_id_order = sorted(made, key=lambda pair: pair[0].source_id)
                admitted = sum(self._store(connection, inventory, saved, *pair) for pair in in_id_order)
        self._streaks[saved.id] = 0 if admitted else self._streaks[saved.id] + len(made)
        if self._streaks[saved.id] >= _HOPELESS_STREAK:
            del self._streaks[saved.id]
            raise self._hopeless(saved, f"its last {_HOPELESS_STREAK} tiles were all rejected")
        return admitted

    def rejections(self, saved: SavedRecipe) -> str:
        return "; ".join(f"{fault}: {count}" for fault, count in self._faults[saved.id].most_common())

    def _store(
        self,
        connection: Connection,
        inventory: Inventory,
        saved: SavedRecipe,
        job: Job,
        candidate: Candidate,
    ) -> bool:
        source = (sources.c.id == job.source_id) & (
            tuple_(sources.c.category_id, sources.c.decoy_id) == job.direction
        )
        if not connection.scalar(select(sources.c.id).where(source, has_fair_decoy(), inventory.still_owed)):
            return False  # The corpus or the pool changed while the batch was in hand.
        if fault := candidate.fault(saved.recipe):
            self._faults[saved.id][fault] += 1
            rejection = {
                "rejections": rejections_by(saved.id) + 1,
                "rejected_at": time.time(),
                "rejected_by": saved.id,
            }
            connection.execute(sources.update().where(source).values(rejection))
            return False
        connection.execute(
            sources.update().where(source, sources.c.rejected_by == saved.id).values(rejections=0)
        )
        if job.replaces:
            retire_worn(connection, self._settings, job.replaces, saved.id)
        store_tile(connection, source_id=job.source_id, recipe_id=saved.id, **vars(candidate))
        return True

    def _hopeless(self, saved: SavedRecipe, cause: str) -> CaptchaError:
        faults = f" ({self.rejections(saved)})" if self.rejections(saved) else ""
        return CaptchaError(
            f"Recipe {saved} cannot stock the pool: {cause}{faults}. Add pictures or try another recipe."
        )
