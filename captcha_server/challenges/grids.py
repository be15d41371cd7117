"""Drawing decoy grids from the sources in service."""

import random
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

from sqlalchemy import Connection, select

from captcha_server.balance import GRID_SIZE
from captcha_server.db.schema import categories
from captcha_server.pool.serving import ServedSource, serving
from captcha_server.pool.supplies import OWN, Question, Supply

_UNPREDICTABLE = random.SystemRandom()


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

    @classmethod
    def load(cls, connection: Connection, supply: Supply, chosen: int | None = None) -> Self:
        rows = connection.execute(select(categories.c.id, categories.c.name, categories.c.translations))
        names = {category_id: (name, translations) for category_id, name, translations in rows}
        recipe_id, served = serving(connection, supply.corpus, chosen)
        return cls(served, names, recipe_id or 0, supply)

    def __bool__(self) -> bool:
        return bool(self._served)

    def draw(self, rng: random.Random = _UNPREDICTABLE) -> Grid:
        # Asking a random source's category asks each question in proportion to its pool.
        question = rng.choice(self._served).category
        while True:
            drawn = rng.sample(self._questions[question], GRID_SIZE)
            if answer := [place for place, source in enumerate(drawn) if source.category == question]:
                tile_ids = [rng.choice(source.tile_ids) for source in drawn]
                source_ids = [source.id for source in drawn]
                return Grid(
                    *self._names[question], source_ids, tile_ids, answer, self._recipe_id, self.supply
                )


def wrong_places(answer: Collection[int], selected: Collection[int]) -> list[int]:
    """The tiles that were selected wrongly or left out. An answer passes only if there are none."""
    return sorted(set(answer) ^ set(selected))
