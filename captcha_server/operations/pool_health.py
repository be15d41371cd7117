"""How the pool stands against its traffic."""

from typing import NamedTuple

from sqlalchemy import BigInteger, Connection, case, cast, func, select

from captcha_server.balance import GRID_SIZE
from captcha_server.challenges.traffic import HOUR, totals
from captcha_server.corpus.categories import in_corpus
from captcha_server.db.schema import Corpus, sources, tiles
from captcha_server.pool.serving import servable
from captcha_server.pool.supplies import serving_supply
from captcha_server.settings import Settings

ATTEMPTS_TO_LEARN_A_SOURCE = 9
"""What a guessing bot with a memory spends: see docs/threats.md."""


class PoolHealth(NamedTuple):
    corpus: Corpus
    recipe_id: int | None
    """The recipe that serves."""
    active_id: int | None
    in_service: int
    own_sources: int
    seconds_left: float | None
    """Until every tile would be worn by the last day's traffic, were none replaced."""
    tiles_an_hour: float
    """How many that traffic wears out."""
    unpassed_grids: int
    """In 30 days. A bot's attempts would be among these."""

    @property
    def is_exposed(self) -> bool:
        return (
            self.corpus is Corpus.OWN and self.unpassed_grids > ATTEMPTS_TO_LEARN_A_SOURCE * self.own_sources
        )


def pool_health(connection: Connection, settings: Settings) -> PoolHealth:
    corpus = serving_supply(connection).corpus
    recipe_id = (stock := servable(connection, corpus)).recipe_for()
    cap, month = settings.tile_showings, totals(connection, 30 * 24)
    hourly = GRID_SIZE * totals(connection, 24)["grids"] / 24
    unworn = cast(func.sum(case((tiles.c.showings < cap, cap - tiles.c.showings), else_=0)), BigInteger)
    of_corpus = tiles.c.source_id.in_(select(sources.c.id).where(in_corpus(corpus)))
    left = (
        connection.scalar(select(unworn).where(tiles.c.recipe_id == recipe_id, of_corpus)) if hourly else None
    )
    return PoolHealth(
        corpus,
        recipe_id,
        stock.active,
        stock.sizes.get(recipe_id or 0, 0),
        connection.execute(
            select(func.count()).select_from(sources).where(in_corpus(Corpus.OWN))
        ).scalar_one(),
        None if left is None else HOUR * left / hourly,
        hourly / cap,
        month["failures"] + month.unanswered,
    )
