"""Making tiles a batch at a time, for the schedule and for `generate`."""

import time
from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING

from sqlalchemy import Connection, Engine, select

from captcha_server.corpus.categories import count_sources
from captcha_server.corpus.readiness import shortage, usable_sources
from captcha_server.corpus.starter import ensure_starter_corpus
from captcha_server.db import changing_pool
from captcha_server.db.schema import Corpus, sources, tile_pictures, tiles
from captcha_server.errors import CaptchaError
from captcha_server.pool.jobs import MAX_REJECTIONS, Inventory, Job, claim_jobs, sources_of
from captcha_server.pool.leases import holding
from captcha_server.pool.recipe_book import SavedRecipe, active_recipe
from captcha_server.pool.retirement import retire_superseded, retire_worn
from captcha_server.pool.turns import foreground_turn
from captcha_server.settings import Settings

if TYPE_CHECKING:
    from captcha_server.pool.admission import Candidate
    from captcha_server.pool.workshop import Workshop

_HOPELESS_STREAK = 48


class Generator:
    def __init__(self, engine: Engine, settings: Settings) -> None:
        self.rejected: Counter[str] = Counter()
        self._engine, self._settings = engine, settings
        self._workshop: Workshop | None = None
        self._streak = 0

    def choose_corpus(self) -> Corpus:
        """The operator's corpus if it can fill a grid, or else the starter."""
        with self._engine.connect() as connection:
            if usable_sources(connection, Corpus.OWN):
                return Corpus.OWN
        ensure_starter_corpus(self._engine)
        return Corpus.STARTER

    def generate(self, count: int) -> Iterator[int]:
        """Admit `count` tiles, from the operator's corpus if there is one. Yields each batch's number."""
        with self._engine.connect() as connection:
            if count_sources(connection, Corpus.OWN) and not usable_sources(connection, Corpus.OWN):
                raise CaptchaError(shortage(connection))
        return self._batches(self.choose_corpus(), count)

    def _batches(self, corpus: Corpus, count: int) -> Iterator[int]:
        with foreground_turn(self._settings.data_dir):
            while count:
                admitted = self.run_batch(corpus, count)
                if admitted is None:
                    time.sleep(1)  # All that is left is in another generator's hands.
                    continue
                count -= admitted
                yield admitted

    def run_batch(self, corpus: Corpus, wanted: int | None = None) -> int | None:
        """Make and store the next batch. Returns how many tiles were admitted, or None if none is owed."""
        saved = active_recipe(self._engine)
        with self._engine.connect() as connection:
            inventory = Inventory(connection, self._settings, corpus, saved.id)
        if not any(inventory.owed(wanted)):
            if inventory.in_hand:
                return None
            if wanted or not inventory.serves:
                cause = f"too few pictures are left after {inventory.resting} failed {MAX_REJECTIONS} times"
                raise self._hopeless(saved, cause)
            retire_superseded(self._engine, corpus, saved.id)
            return None
        workshop = self._workshop_for(saved)
        jobs = claim_jobs(self._engine, self._settings, corpus, saved.id, workshop.batch_size, wanted)
        with holding(self._engine, sources_of(jobs)):
            candidates = workshop.make(jobs)
            with changing_pool(self._engine) as connection:
                admitted = sum(self._store(connection, saved, *made) for made in candidates.items())
        self._streak = 0 if admitted else self._streak + len(candidates)
        if self._streak >= _HOPELESS_STREAK:
            self._streak = 0
            raise self._hopeless(saved, f"its last {_HOPELESS_STREAK} tiles were all rejected")
        return admitted

    def rejections(self) -> str:
        return "; ".join(f"{fault}: {count}" for fault, count in self.rejected.most_common())

    def _workshop_for(self, saved: SavedRecipe) -> "Workshop":
        from captcha_server.pool.workshop import Workshop  # A generator with a full pool never loads torch.

        if self._workshop is None or self._workshop.saved != saved:
            self._workshop = None  # Free the old models before the new ones load.
            self._workshop = Workshop(self._engine, self._settings, saved)
            self.rejected.clear()
        return self._workshop

    def _store(self, connection: Connection, saved: SavedRecipe, job: Job, candidate: "Candidate") -> bool:
        source = (sources.c.id == job.source_id) & (sources.c.decoy_id == job.direction[1])
        if not connection.execute(select(sources.c.id).where(source)).first():
            return False  # The corpus changed while the batch was in hand.
        if fault := candidate.fault(saved.recipe):
            self.rejected[fault] += 1
            rejection = {"rejections": sources.c.rejections + 1, "rejected_at": time.time()}
            connection.execute(sources.update().where(source).values(rejection))
            return False
        connection.execute(sources.update().where(source).values(rejections=0))
        if job.replaces:
            retire_worn(connection, self._settings, job.replaces, saved.id)
        row = vars(candidate) | {"source_id": job.source_id, "recipe_id": saved.id, "created_at": time.time()}
        jpeg = row.pop("jpeg")
        tile_id = connection.scalar(tiles.insert().returning(tiles.c.id), row)
        connection.execute(tile_pictures.insert(), {"tile_id": tile_id, "jpeg": jpeg})
        return True

    def _hopeless(self, saved: SavedRecipe, cause: str) -> CaptchaError:
        faults = f" ({self.rejections()})" if self.rejected else ""
        return CaptchaError(
            f"Recipe {saved} cannot stock the pool: {cause}{faults}. Add pictures or try another recipe."
        )
