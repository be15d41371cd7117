"""The state of each supply that sites can use: its stock, approvals and audits, and the traffic it meets."""

from collections.abc import Sequence
from dataclasses import dataclass

from sqlalchemy import BigInteger, Connection, case, cast, func, select

from captcha_server.audit.approval import Verdict, read_verdicts
from captcha_server.audit.records import Audit, audits_of, is_current
from captcha_server.balance import GRID_SIZE
from captcha_server.challenges.sites import ANY_SITE, Site
from captcha_server.challenges.traffic import HOUR, Totals, summed, this_hour, totals_by
from captcha_server.corpus.categories import in_corpus
from captcha_server.db.schema import sources, tiles, traffic
from captcha_server.pool.serving import Stock, servable
from captcha_server.pool.supplies import OWN, SCENES, Supply
from captcha_server.settings import Settings

ATTEMPTS_TO_LEARN_A_SOURCE = 9
"""What a guessing bot with a memory spends: see docs/threats.md."""


@dataclass(frozen=True)
class PoolHealth:
    supply: Supply
    stock: Stock
    sources: int
    is_wanted: bool
    """Whether it is some site's first choice among the supplies that can fill a grid."""
    approvals: dict[int, Verdict]
    audits: dict[int, Audit]
    """By recipe, only those that still describe the supply."""
    stale_audits: set[int]
    """The recipes whose last audit no longer does."""
    tiles: dict[int, int]
    tuned_tiles: dict[int, int]
    """By recipe, how many tiles were made with the install's own surrogates."""
    showings_left: int
    """Until every tile of the serving recipe is worn."""
    day: Totals
    month: Totals
    """The traffic of the sites that it serves now."""

    @property
    def seconds_left(self) -> float | None:
        """Until the last day's traffic would wear out every tile, were none replaced."""
        return 24 * HOUR * self.showings_left / (GRID_SIZE * self.day["grids"]) if self.day["grids"] else None

    @property
    def unpassed_grids(self) -> int:
        """In 30 days. A bot's attempts would be among these."""
        return self.month["failures"] + self.month.unanswered

    @property
    def is_exposed(self) -> bool:
        return self.supply is OWN and self.unpassed_grids > ATTEMPTS_TO_LEARN_A_SOURCE * self.sources


def pool_health(
    connection: Connection, settings: Settings, sites: Sequence[Site]
) -> dict[Supply, PoolHealth]:
    stocks = {supply: servable(connection, supply.corpus) for supply in (SCENES, OWN)}
    ready = {supply for supply in stocks if supply.is_ready(connection)}
    wanted = {next(filter(ready.__contains__, site.supplies)) for site in sites or [ANY_SITE]}
    health = {}
    for supply, stock in stocks.items():
        served = [site.sitekey for site in sites if supply_of(site, stocks) is supply]
        audits = audits_of(connection, supply)
        current = {key: audit for key, audit in audits.items() if is_current(connection, supply, audit)}
        made, tuned, showings_left = _count_tiles(connection, supply, settings.tile_showings)
        health[supply] = PoolHealth(
            supply,
            stock,
            connection.scalar(select(func.count()).select_from(sources).where(in_corpus(supply.corpus))) or 0,
            supply in wanted,
            read_verdicts(connection, supply),
            current,
            audits.keys() - current.keys(),
            made,
            tuned,
            showings_left.get(stock.recipe_for() or 0, 0),
            _traffic_of(connection, served, days=1),
            _traffic_of(connection, served, days=30),
        )
    return health


def supply_of(site: Site, stocks: dict[Supply, Stock]) -> Supply:
    """The supply that serves a site now. If none can, it is the last, which is stocked first."""
    return next(
        (each for each in site.supplies if stocks[each].recipe_for(site.recipe_id)), site.supplies[-1]
    )


def _count_tiles(connection: Connection, supply: Supply, cap: int) -> list[dict[int, int]]:
    """By recipe: its tiles, those of them made with tuned surrogates, and the showings left in them all."""
    tuned = func.count(case((tiles.c.tuning > 0, 1)))
    left = cast(func.sum(case((tiles.c.showings < cap, cap - tiles.c.showings), else_=0)), BigInteger)
    of_supply = tiles.c.source_id.in_(select(sources.c.id).where(in_corpus(supply.corpus)))
    query = select(tiles.c.recipe_id, func.count(), tuned, left).where(of_supply).group_by(tiles.c.recipe_id)
    rows = connection.execute(query).all()
    return [{row[0]: row[column] for row in rows} for column in (1, 2, 3)]


def _traffic_of(connection: Connection, sitekeys: Sequence[str], days: int) -> Totals:
    lately = traffic.c.hour > this_hour() - 24 * days
    return summed(totals_by(connection, traffic.c.recipe_id, lately, traffic.c.sitekey.in_(sitekeys)))
