"""Whether each site is protected, in words. The dashboard, `site list` and `doctor` all print these."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property, partial
from typing import Literal, NamedTuple

from sqlalchemy import Engine

from captcha_server.audit.records import Audit
from captcha_server.audit.report import Result, percent
from captcha_server.challenges.difficulty import DIFFICULTIES
from captcha_server.challenges.sites import Site, list_sites, strictest_difficulty
from captcha_server.challenges.traffic import Totals, this_hour, totals_by
from captcha_server.challenges.ways_in import WayIn, ways_in
from captcha_server.corpus.readiness import shortage
from captcha_server.db.schema import traffic
from captcha_server.errors import first_line
from captcha_server.operations.pool_health import PoolHealth, pool_health, supply_of
from captcha_server.pool.recipe_book import SavedRecipe, list_recipes
from captcha_server.pool.supplies import OWN, Supply
from captcha_server.settings import Settings
from captcha_server.tasks.presence import running_generators

LOW_RATE, HIGH_RATE = 0.05, 0.25
"""Shares of challenges that a solver passes. They part the levels of protection."""
LOW_TUNED_RATE = 0.1
"""A fine-tuned solver is allowed more, since its author must first train it."""
FEWEST_OWN_PICTURES = 600
"""Fewer are soon learned by a bot that remembers its passes, whatever the noise."""

_FINE_TUNED = "fine-tuned"


class Level(StrEnum):
    NOT_SERVING = "Not serving"
    NOT_MEASURED = "Not measured"
    NOT_PROTECTED = "Not protected"
    PARTLY_PROTECTED = "Partly protected"
    PROTECTED = "Protected"


class Step(NamedTuple):
    text: str
    page: Literal["audit", "corpus", "lab", "recipe", "site"] | None = None
    """Where in the dashboard to do it."""


@dataclass(frozen=True)
class InstallState:
    """All that the verdicts rest on, read once for any number of sites."""

    settings: Settings
    sites: list[Site]
    recipes: dict[int, SavedRecipe]
    pools: dict[Supply, PoolHealth]
    strictest: str
    shortage: str | None
    has_generator: bool
    traffic: dict[str, Totals]
    """By sitekey, in the last 30 days."""

    @property
    def verdicts(self) -> list[SiteVerdict]:
        return [SiteVerdict(site, self) for site in self.sites]


def read_state(engine: Engine, settings: Settings) -> InstallState:
    sites, recipes = list_sites(engine), {saved.id: saved for saved in list_recipes(engine)}
    with engine.connect() as connection:
        return InstallState(
            settings,
            sites,
            recipes,
            pool_health(connection, settings, sites),
            strictest_difficulty(connection),
            shortage(connection),
            bool(running_generators(connection)),
            totals_by(connection, traffic.c.sitekey, traffic.c.hour > this_hour() - 30 * 24),
        )


@dataclass(frozen=True)
class SiteVerdict:
    site: Site
    state: InstallState

    def __str__(self) -> str:
        return " ".join([f"{self.level}.", *self.findings.values(), f"Next: {self.next_step.text}"])

    @cached_property
    def pool(self) -> PoolHealth:
        pools = self.state.pools
        return pools[supply_of(self.site, {supply: pool.stock for supply, pool in pools.items()})]

    @property
    def recipe(self) -> SavedRecipe | None:
        """The recipe that serves now. It may be standing in for the chosen one."""
        return self.state.recipes.get(self.pool.stock.recipe_for(self.site.recipe_id) or 0)

    @property
    def chosen(self) -> SavedRecipe:
        return self.state.recipes[self.site.recipe_id or self.pool.stock.active or 0]

    @property
    def audit(self) -> Audit | None:
        """Only a current audit of these very pictures and this very recipe counts."""
        return self.pool.audits.get(self.recipe.id) if self.recipe else None

    @property
    def difficulty(self) -> str:
        """The difficulty that its grids really have."""
        return self.state.strictest if self.pool.supply is OWN else self.site.difficulty

    @property
    def solver_rate(self) -> float | None:
        """The share of this site's challenges that the best solver that anyone can download passes."""
        return self.audit.report.strongest.rate.value**self._grids if self.audit else None

    @cached_property
    def ways(self) -> list[WayIn]:
        """The cheapest first."""
        ways_for = partial(ways_in, self.state.settings, self.site, DIFFICULTIES[self.difficulty])
        ways = ways_for(self.audit.report.strongest.rate.value if self.audit else None)
        if self._fine_tuned:
            its_own = set(ways_for(self._fine_tuned.rate.value)) - set(ways_for(None))
            ways += [way._replace(name="A fine-tuned solver") for way in its_own]
        return sorted(ways, key=lambda way: way.core_seconds)

    @property
    def level(self) -> Level:
        if not self.recipe:
            return Level.NOT_SERVING
        if self.solver_rate is None:
            return Level.NOT_MEASURED
        if self.solver_rate > HIGH_RATE:
            return Level.NOT_PROTECTED
        has_gap = self.site.puzzle == "auto" or self._is_learnable or self._tuned_rate > LOW_TUNED_RATE
        return Level.PARTLY_PROTECTED if has_gap or self.solver_rate > LOW_RATE else Level.PROTECTED

    @property
    def findings(self) -> dict[str, str]:
        """Whole sentences, each group under a short heading."""
        if not self.recipe:
            return {"Pictures": "No grid can be formed yet, so visitors who need one cannot pass."}
        return {
            "Pictures": " ".join(self._about_pictures(self.recipe)),
            "Solvers": " ".join(self._about_solvers(self.recipe)),
            "Ways in": " ".join(self._about_ways()),
        }

    @property
    def next_step(self) -> Step:
        return next(self._steps(), Step("Nothing needs doing."))

    @property
    def _grids(self) -> int:
        return 1 if DIFFICULTIES[self.difficulty].one_grid_until >= 0 else 2

    @property
    def _fine_tuned(self) -> Result | None:
        return self.audit.report.result(_FINE_TUNED) if self.audit else None

    @property
    def _tuned_rate(self) -> float:
        return self._fine_tuned.rate.value**self._grids if self._fine_tuned else 0

    @property
    def _in_service(self) -> int:
        return self.pool.stock.sizes[self.recipe.id] if self.recipe else 0

    @property
    def _is_learnable(self) -> bool:
        return self.pool.supply is OWN and (self._in_service < FEWEST_OWN_PICTURES or self.pool.is_exposed)

    @property
    def _lacks_own_pictures(self) -> bool:
        """Whether scenes are standing in for pictures that the operator has imported."""
        return (
            self.site.supplies[0] is OWN and self.pool.supply is not OWN and self.state.pools[OWN].sources > 0
        )

    @property
    def _awaited(self) -> PoolHealth:
        """The pool that it would rather be served from."""
        first = self.state.pools[self.site.supplies[0]]
        return first if self.recipe and first.is_wanted else self.pool

    def _about_pictures(self, recipe: SavedRecipe) -> Iterator[str]:
        pictures = "of your pictures" if self.pool.supply is OWN else "scenes"
        yield f"It is serving {self._in_service:,} {pictures} with recipe {recipe}."
        if self._lacks_own_pictures:
            yield "It will take your own pictures once they can serve."
        if recipe != self.chosen:
            yield f"Recipe {self.chosen} is chosen, but has not taken over."
        if self.difficulty != self.site.difficulty:
            yield f"Its grids are {self.difficulty}, as your pictures get the strictest difficulty in use."

    def _about_solvers(self, recipe: SavedRecipe) -> Iterator[str]:
        if not self.audit:
            stale = recipe.id in self.pool.stale_audits
            yield (
                "The audit of these tiles is out of date." if stale else "These tiles have not been audited."
            )
            return
        report = self.audit.report
        most = percent(report.strongest.rate.high**self._grids)
        yield (
            f"At {self.difficulty} difficulty, the best solver that anyone can download passes "
            f"{percent(self.solver_rate or 0)} of challenges "
            f"(perhaps up to {most}; the audit used {report.sources:,} tiles)."
        )
        if self._fine_tuned:
            yield f"A solver fine-tuned on scenes passes {percent(self._tuned_rate)}."
        if self._is_learnable:
            yield "A bot that remembers its passes can learn so few pictures."

    def _about_ways(self) -> Iterator[str]:
        cheapest, widest = self.ways[0], max(self.ways, key=lambda way: way.tokens_an_hour)
        seconds = _rounded(cheapest.core_seconds)
        way = f"{cheapest.name.lower()}: {_flow(cheapest)}"
        yield f"The cheapest way in is {way}, at {seconds} CPU seconds each."
        if widest is not cheapest:
            yield f"More get in by {widest.name.lower()}: {_flow(widest)}."

    def _steps(self) -> Iterator[Step]:
        """Everything that could be done, the most pressing first."""
        start_generator = Step("Start a generator, by running `serve` without `--no-generator`.")
        yield from self._repairs()
        is_waiting = self._awaited.stock.recipe_for(self.site.recipe_id) != self.chosen.id
        if is_waiting and not self.state.has_generator:
            yield start_generator
        if is_waiting:
            awaited = self._awaited.supply
            yield Step(
                f"Wait while the generator makes tiles of {awaited.title} with recipe {self.chosen}.",
                "recipe" if awaited is self.pool.supply else "corpus",
            )
        if self._lacks_own_pictures and self.state.shortage:
            yield Step(f"Add pictures. {self.state.shortage}", "corpus")
        if not self.audit:
            yield Step(f"Run an audit of {self.pool.supply.title} with recipe {self.recipe}.", "audit")
        yield from self._improvements()
        if not self.state.has_generator:
            yield start_generator
        if self.site.sitekey not in self.state.traffic:
            yield Step("Put the widget on your site. It has had no visitor lately.", "site")
        if not self.site.contact:
            yield Step("Add a contact for visitors who cannot pass.", "site")
        if self.site.puzzle == "auto":
            yield Step("If bots get through, show every visitor a grid.", "site")

    def _repairs(self) -> Iterator[Step]:
        chosen, approval = self.chosen, self._awaited.approvals.get(self.chosen.id)
        if chosen.fault:
            yield Step(
                f"Fix the generator's error with recipe {chosen}: {first_line(chosen.fault)}", "recipe"
            )
        if approval and approval.is_hopeless:
            yield Step(
                f"Activate another recipe. {chosen} was not approved for {self._awaited.supply.title}.",
                "recipe",
            )

    def _improvements(self) -> Iterator[Step]:
        if self._is_learnable and self.pool.sources >= FEWEST_OWN_PICTURES and not self.pool.is_exposed:
            yield Step(
                f"Only {self._in_service:,} of your {self.pool.sources:,} pictures serve. See why.", "corpus"
            )
        elif self._is_learnable:
            yield Step("Switch this site to scenes, or add many more pictures.", "site")
        is_weak = (self.solver_rate or 0) > LOW_RATE or self._tuned_rate > LOW_TUNED_RATE
        if self._tuned_rate > LOW_TUNED_RATE and not self.pool.tuned_tiles.get(self.chosen.id):
            yield Step("Keep a generator running, so that it can fine-tune this install's own surrogates.")
        if is_weak and self._grids == 1:
            yield Step("Set the difficulty to strict, which asks for two grids.", "site")
        if is_weak:
            yield Step("Make a stronger recipe in the lab.", "lab")


def _flow(way: WayIn) -> str:
    unlimited = math.isinf(way.tokens_an_hour)
    return "any number of tokens" if unlimited else f"about {_rounded(way.tokens_an_hour)} tokens an hour"


def _rounded(estimate: float) -> str:
    """To two significant figures, and never in powers of ten."""
    return f"{float(f'{estimate:.2g}'):,.9f}".rstrip("0").removesuffix(".")
