"""Drawing decoy grids from the sources in service."""

import random
import threading
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Self

from sqlalchemy import Connection, select

from captcha_server.balance import GRID_SIZE, Direction
from captcha_server.db.schema import categories
from captcha_server.pool.serving import ServedSource, serving
from captcha_server.pool.supplies import OWN, Question, Supply

_UNPREDICTABLE = random.SystemRandom()
_LEAST_UNREVEALED, _UNREVEALED_DRAWS = 3 * GRID_SIZE, 5


@dataclass(frozen=True)
class Grid:
    category: str
    translations: Mapping[str, str]
    source_ids: list[int]
    tile_ids: list[int]
    answer: list[int]
    """The places of the tiles that show the category."""
    recipe_id: int
    supply: Supply
    directions: list[Direction]

    def question(self, languages: Sequence[str] = ()) -> Question:
        return self.supply.question(self.category, self.translations, languages)


class Sampler:
    """Draws grids from every question of one supply, with its true sources and its decoy ones."""

    def __init__(
        self,
        served: Sequence[ServedSource],
        names: Mapping[int, tuple[str, Mapping[str, str]]],
        recipe_id: int = 0,
        supply: Supply = OWN,
    ) -> None:
        self._served, self._names, self._recipe_id = served, names, recipe_id
        self.supply = supply
        self._questions: dict[int, list[ServedSource]] = defaultdict(list)
        for source in served:
            self._questions[source.category].append(source)
            self._questions[source.decoy].append(source)
        self.tiles = sum(len(source.tile_ids) for source in served)
        self._ids, self._held_back = {source.id for source in served}, set[int]()
        self._unrevealed = {question: list(pool) for question, pool in self._questions.items()}
        self._changing = threading.Lock()

    @classmethod
    def load(cls, connection: Connection, supply: Supply, chosen: int | None = None) -> Self:
        rows = connection.execute(select(categories.c.id, categories.c.name, categories.c.translations))
        names = {category_id: (name, translations) for category_id, name, translations in rows}
        recipe_id, served = serving(connection, supply.corpus, chosen)
        return cls(served, names, recipe_id or 0, supply)

    def __bool__(self) -> bool:
        return bool(self._served)

    def hold_back(self, source_ids: Collection[int]) -> None:
        """Leave these sources out of each question that has plenty of others."""
        self._held_back |= self._ids.intersection(source_ids)

    def held_back(self) -> set[int]:
        return self._held_back.copy()

    def draw(self, rng: random.Random = _UNPREDICTABLE) -> Grid:
        # Asking a random source's category asks each question in proportion to its pool.
        question = rng.choice(self._served).category
        for draws in count():
            # The unrevealed sources may all be decoys, so they get only a few tries.
            unrevealed = draws < _UNREVEALED_DRAWS and self._draw_unrevealed(question, rng)
            drawn = unrevealed or rng.sample(self._questions[question], GRID_SIZE)
            if answer := [place for place, source in enumerate(drawn) if source.category == question]:
                break
        source_ids, categories, decoys, tile_ids = zip(*drawn, strict=True)
        return Grid(
            *self._names[question],
            list(source_ids),
            [rng.choice(ids) if len(ids) > 1 else ids[0] for ids in tile_ids],
            answer,
            self._recipe_id,
            self.supply,
            list(zip(categories, decoys, strict=True)),
        )

    def _draw_unrevealed(self, question: int, rng: random.Random) -> list[ServedSource]:
        """Nine sources, or none if few are left: showing the same few again would be worse than showing all.

        A source that is held back leaves the list when a draw meets it, so no step searches the pool.
        """
        pool, drawn = self._unrevealed[question], list[ServedSource]()
        with self._changing:
            while len(drawn) < GRID_SIZE and len(pool) >= _LEAST_UNREVEALED:
                source = pool[place := rng.randrange(len(pool))]
                if source.id in self._held_back:
                    pool[place] = pool[-1]
                    pool.pop()
                elif source not in drawn:
                    drawn.append(source)
        return drawn if len(drawn) == GRID_SIZE else []


def wrong_places(answer: Collection[int], selected: Collection[int]) -> list[int]:
    """The tiles that were selected wrongly or left out. An answer passes only if there are none."""
    return sorted(set(answer) ^ set(selected))
