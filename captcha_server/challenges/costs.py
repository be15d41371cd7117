"""What a token costs a patient bot with many addresses, on an otherwise idle site."""

import math
from typing import NamedTuple

from captcha_server.challenges.limits import FORGIVEN_A_SITE, SITE_SECONDS_A_FAILURE
from captcha_server.challenges.sites import Site
from captcha_server.challenges.traffic import HOUR
from captcha_server.settings import Settings

GUESSING = 0.0022
# Native code on one core: see docs/measurements.md.
_SHA256_A_SECOND, _ARGON2_SECONDS = 31e6, 0.0085


class WayIn(NamedTuple):
    name: str
    core_seconds: float
    tokens_an_hour: float


def ways_in(settings: Settings, site: Site, solver_rate: float | None) -> list[WayIn]:
    """The cheapest first. A solver's model is not counted, since it need score each tile only once."""
    grids = 1 if site.level.one_grid_until >= 0 else 2
    ways = []
    for name, rate in (("Guessing", GUESSING), ("The audit's best solver", solver_rate)):
        if rate:
            passing = rate**grids
            debt = 1 - FORGIVEN_A_SITE * grids * passing  # What an attempt adds to the site's failures.
            hourly = HOUR / SITE_SECONDS_A_FAILURE * passing / debt if debt > 0 else math.inf
            ways.append(WayIn(name, grids * settings.grid_hashes / _SHA256_A_SECOND / passing, hourly))
    if site.proof_route:
        seconds = settings.proof_hashes * site.level.proof_work * _ARGON2_SECONDS
        ways.append(WayIn("The route without pictures", seconds, site.level.proofs_a_site))
    return sorted(ways, key=lambda way: way.core_seconds)
