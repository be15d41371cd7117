"""What the pool is owed. It is worked out from the tables each time, so a crash can lose no job."""

import math
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain, islice

from sqlalchemy import ColumnElement, Connection, Engine, case, exists, func, select

from captcha_server.balance import Direction, askable
from captcha_server.corpus.readiness import has_fair_decoy
from captcha_server.db.schema import Corpus, categories, pool_state, sources, tiles
from captcha_server.pool.leases import claim
from captcha_server.pool.planning import Planner
from captcha_server.pool.retirement import is_worn
from captcha_server.settings import Settings

MAX_REJECTIONS = 3
REST_SECONDS = 24 * 3600


@dataclass(frozen=True)
class Job:
    source_id: int
    direction: Direction
    replaces: int | None = None
    """The source whose worn tiles leave when this job's tile is admitted."""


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
                sources.c.leased_until > now,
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
        self._spare: dict[Direction, list[Job]] = defaultdict(list)
        self._rejected: list[Job] = []
        self._worn: list[tuple[Job, bool]] = []
        self._tiled: list[Job] = []
        for source_id, category, decoy, leased, resting, rejected, count, worn in rows:
            job = Job(source_id, (category, decoy))
            self.in_hand += leased
            self.resting += resting
            self._stocked[job.direction] += bool(count or leased)
            if leased:
                continue
            if worn:
                self._worn.append((job, resting))
            elif not resting:
                (self._tiled if count else self._rejected if rejected else self._spare[job.direction]).append(
                    job
                )
        self.serves = askable(self._stocked)

    def owed(self, wanted: int | None) -> Iterator[Job]:
        """Jobs, the most urgent first: up to the pool's depth, or towards `wanted` tiles at any depth."""
        first = self._planned(wanted)
        # A source that failed once mostly fails again. Once grids can be dealt, it waits for all other work.
        if self.serves and (job := next(first, None)):
            yield from chain([job], first)
        else:
            for job in self._rejected:
                self._spare[job.direction].append(job)
            yield from self._planned(wanted)
            if wanted:
                yield from (job for job in self._tiled if self.serves[job.direction])

    def _planned(self, wanted: int | None) -> Iterator[Job]:
        planner = Planner(self._stocked, Counter({way: len(jobs) for way, jobs in self._spare.items()}))
        if not self.serves:  # Visitors are waiting, so no other tile may share these batches.
            yield from self._from_spare(planner.open_questions(budget=0))
            return
        yield from self._from_spare(planner.open_questions(wanted or math.inf))
        yield from self._renewals()
        yield from self._from_spare(planner.deepen(math.inf if wanted else self._depth))

    def _from_spare(self, directions: Iterator[Direction]) -> Iterator[Job]:
        return (self._spare[way].pop(0) for way in directions if self._spare[way])

    def _renewals(self) -> Iterator[Job]:
        """A worn source hands its place to a spare one, which spreads exposure, or else gets new noise."""
        for job, resting in self._worn:
            if spare := self._spare[job.direction]:
                yield replace(spare.pop(0), replaces=job.source_id)
            elif not resting:
                yield replace(job, replaces=job.source_id)


def claim_jobs(engine: Engine, inventory: Inventory, owed: Iterable[Job], batch_size: int) -> list[Job]:
    """Lease the next batch, so that no other generator makes the same tiles."""
    jobs = list(islice(owed, batch_size))
    claimed = claim(engine, sources_of(jobs), inventory.still_owed)
    return [job for job in jobs if sources_of([job]) <= claimed]


def sources_of(jobs: Iterable[Job]) -> set[int]:
    return {source_id for job in jobs for source_id in (job.source_id, job.replaces) if source_id}
