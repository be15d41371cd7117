"""What an attempt costs, given the recent past of its client and of its site.

An attempt counts as a failure from the moment its grid is released. A pass takes that back with interest, so
people who mostly pass never build up a debt, however many of them share an address.
"""

import math
from dataclasses import dataclass

from sqlalchemy import Connection

from captcha_server.challenges.buckets import Bucket, levels, pour
from captcha_server.challenges.refusals import Reason, RefusedError
from captcha_server.challenges.sites import Site

FORGIVEN_A_SITE = 3
SITE_SECONDS_A_FAILURE = 15

_FREE_FAILURES = 2
_MOST_WORK = 32
_SITE_FAILURES_AT_ONE_GRID = 50
_CLIENT_BURST = 600
_SITE_BURST = 6000
_LOAD_A_DOUBLING = 1000
_FORGIVEN_A_CLIENT = 2
_HOUR = 3600


@dataclass(frozen=True)
class Terms:
    work: float
    """As a multiple of a first attempt's."""
    grids: int


class Limits:
    """For one client on one site. A client's record follows it across sites, which share their pictures."""

    def __init__(self, site: Site, client: str) -> None:
        self._level = site.level
        self._client, self._sitekey = client, site.sitekey
        # Keys begin with their owner, so that one owner's rows share a page.
        self._client_failures = Bucket(f"{client} failures", seconds_a_drop=60, brim=30)
        self._site_failures = Bucket(f"{site.sitekey} failures", SITE_SECONDS_A_FAILURE, brim=120)
        self._client_rate = Bucket(f"{client} grids", seconds_a_drop=0.5, brim=2 * _CLIENT_BURST)
        self._site_load = Bucket(f"{site.sitekey} grids", seconds_a_drop=0.02, brim=2 * _SITE_BURST)

    @property
    def _quotas(self) -> dict[Bucket, float]:
        return {
            Bucket(
                f"{self._client} proofs {self._sitekey}", _HOUR / self._level.proofs_a_client, math.inf
            ): 1,
            Bucket(f"{self._sitekey} proofs", _HOUR / self._level.proofs_a_site, math.inf): 1,
        }

    def terms(self, connection: Connection) -> Terms:
        return self._terms(*levels(connection, [self._client_failures, self._site_failures, self._site_load]))

    def attempt(self, connection: Connection, *, failure: bool) -> tuple[Terms, Terms]:
        """Count a grid, and return the terms before and after it. Roll back if this raises."""
        drops = {self._client_failures: failure, self._site_failures: failure, self._site_load: 1}
        client, site, load, rate = pour(connection, {**drops, self._client_rate: 1})
        # A flood on a site turns away only those who have been failing, so it locks no newcomer out.
        if rate > _CLIENT_BURST or (load > _SITE_BURST and client > _FREE_FAILURES + 2):
            raise RefusedError(Reason.RATE_LIMITED, retry_after=2)
        return self._terms(client - failure, site - failure, load - 1), self._terms(client, site, load)

    def forgive(self, connection: Connection, grids: int = 1) -> None:
        """Two grids earn twice as much, or a crowd that was stepped up would fail too often to step down."""
        credits = {self._client_failures: _FORGIVEN_A_CLIENT, self._site_failures: FORGIVEN_A_SITE}
        pour(connection, {bucket: -grids * credit for bucket, credit in credits.items()})

    def check_proof_quotas(self, connection: Connection) -> None:
        self._refuse_over_quota([level + 1 for level in levels(connection, list(self._quotas))])

    def use_proof_quotas(self, connection: Connection) -> None:
        """Roll back if this raises."""
        self._refuse_over_quota(pour(connection, self._quotas))

    def _refuse_over_quota(self, used: list[float]) -> None:
        wait = max(
            level * bucket.seconds_a_drop - _HOUR for bucket, level in zip(self._quotas, used, strict=True)
        )
        if wait > 0:
            raise RefusedError(Reason.QUOTA_SPENT, retry_after=math.ceil(wait))

    def _terms(self, client_failures: float, site_failures: float, load: float) -> Terms:
        besieged = site_failures > _SITE_FAILURES_AT_ONE_GRID
        doublings = max(0, client_failures - _FREE_FAILURES) / 2 + 2 * besieged + load / _LOAD_A_DOUBLING
        stepped_up = besieged or client_failures > self._level.one_grid_until
        return Terms(work=min(2**doublings, _MOST_WORK), grids=2 if stepped_up else 1)
