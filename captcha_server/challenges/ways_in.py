"""What a token costs a bot by each route, for the dashboard to show."""

import math
from typing import NamedTuple

from captcha_server.challenges import free_passes
from captcha_server.challenges.difficulty import Difficulty
from captcha_server.challenges.limits import FORGIVEN_A_CROWD, SITE_SECONDS_A_FAILURE
from captcha_server.challenges.sites import Site
from captcha_server.challenges.traffic import HOUR
from captcha_server.settings import Settings


class WayIn(NamedTuple):
    """What a token costs a patient bot with many addresses, on an otherwise idle site."""

    name: str
    core_seconds: float
    tokens_an_hour: float


_GUESSING = 0.0022
_MANY_ADDRESSES = 10**7
_SHA256_A_SECOND, _ARGON2_SECONDS = 31e6, 0.0085  # Native code on one core, from benchmarks/abuse.py.


def ways_in(settings: Settings, site: Site, difficulty: Difficulty, solver_rate: float | None) -> list[WayIn]:
    """The cheapest first. A solver's model is not counted, since it need score each tile only once."""
    grids = 1 if difficulty.one_grid_until >= 0 else 2
    ways = []
    for name, rate in (("Guessing", _GUESSING), ("The audit's best solver", solver_rate)):
        if rate:
            passing = rate**grids
            failures_an_attempt = 1 - FORGIVEN_A_CROWD * grids * passing
            attempts = (
                HOUR / SITE_SECONDS_A_FAILURE / failures_an_attempt if failures_an_attempt > 0 else math.inf
            )
            ways.append(
                WayIn(name, grids * settings.grid_hashes / _SHA256_A_SECOND / passing, attempts * passing)
            )
    if site.proof_route:
        seconds = settings.proof_hashes * site.level.proof_work * _ARGON2_SECONDS
        ways.append(WayIn("The route without pictures", seconds, site.level.proofs_a_site))
    if site.puzzle == "auto":
        seconds = free_passes.WORK * settings.grid_hashes / _SHA256_A_SECOND
        ways.append(WayIn("Free passes", seconds, free_passes.given_away(settings, _MANY_ADDRESSES)))
    return sorted(ways, key=lambda way: way.core_seconds)
