"""A part of one recipe's pool that can fill grids by itself."""

import io
import math
import random
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from typing import Self

from PIL import Image
from sqlalchemy import Connection, select

from captcha_server.balance import Direction, askable
from captcha_server.corpus.sources import load_pictures
from captcha_server.db.schema import categories, tile_pictures
from captcha_server.pool.planning import Planner
from captcha_server.pool.serving import ServedSource


@dataclass(frozen=True)
class Sample:
    """One tile a source. Sources and categories are numbered from 0."""

    sources: list[ServedSource]
    names: list[str]
    jpegs: list[bytes]
    clean: list[Image.Image]

    @classmethod
    def of(
        cls,
        chosen: Sequence[ServedSource],
        names: Mapping[int, str],
        jpegs: list[bytes],
        clean: list[Image.Image],
    ) -> Self:
        asked = sorted(
            {source.category for source in chosen}, key=lambda category: names[category].casefold()
        )
        number = {category: index for index, category in enumerate(asked)}
        sources = [ServedSource(i, number[s.category], number[s.decoy], [i]) for i, s in enumerate(chosen)]
        return cls(sources, [names[category] for category in asked], jpegs, clean)

    @property
    def tiles(self) -> list[Image.Image]:
        return [Image.open(io.BytesIO(jpeg)) for jpeg in self.jpegs]


def draw_sample(
    connection: Connection, served: Sequence[ServedSource], size: int, in_pairs: bool = True
) -> Sample:
    choose = balanced if in_pairs else densest
    chosen = choose(served, size)
    newest = {source.id: max(source.tile_ids) for source in chosen}
    jpegs: dict[int, bytes] = dict(
        connection.execute(select(tile_pictures).where(tile_pictures.c.tile_id.in_(newest.values()))).all()
    )
    clean = load_pictures(connection, newest)
    # The generator may have retired some since `served` was read.
    chosen = choose([s for s in chosen if s.id in clean and newest[s.id] in jpegs], size)
    names = dict(connection.execute(select(categories.c.id, categories.c.name)).all())
    return Sample.of(chosen, names, [jpegs[newest[s.id]] for s in chosen], [clean[s.id] for s in chosen])


def balanced(served: Sequence[ServedSource], size: int) -> list[ServedSource]:
    """As many questions as `size` sources can open, evenly deep. The same pool gives the same choice."""
    spare: dict[Direction, list[ServedSource]] = defaultdict(list)
    for source in random.Random(0).sample(sorted(served), len(served)):
        spare[source.category, source.decoy].append(source)
    counts = Counter({direction: len(sources) for direction, sources in spare.items()})
    if len(served) > size:
        planner = Planner(Counter(), counts)
        counts = Counter(list(planner.open_questions(size)))
        counts.update(islice(planner.deepen(math.inf), max(0, size - counts.total())))
    return [
        source for direction, count in sorted(askable(counts).items()) for source in spare[direction][:count]
    ]


def densest(served: Sequence[ServedSource], size: int) -> list[ServedSource]:
    """For scenes: all those among a few objects, as near to `size` as still fills grids."""
    kept = askable(Counter((source.category, source.decoy) for source in served), in_pairs=False)
    while kept.total() > size:
        rarest = Counter(chain.from_iterable(kept.elements())).most_common()[-1][0]
        fewer = askable({way: count for way, count in kept.items() if rarest not in way}, in_pairs=False)
        if 2 * fewer.total() < size:
            break
        kept = fewer
    return sorted(source for source in served if kept[source.category, source.decoy])
