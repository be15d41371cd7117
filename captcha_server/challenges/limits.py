"""What an attempt costs, given the recent past of its client, of the client's network and of its site.

An attempt counts as a failure from the moment its grid is sent. A pass takes back more than that, so people
who mostly pass never build up failures, however many of them share an address.

Nobody is refused a grid, since a bot could then lock out the people who share its address. Attempts get
dearer instead, up to a price that a phone can still pay.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

from sqlalchemy import Connection

from captcha_server.challenges.buckets import Bucket, add_units, read_levels
from captcha_server.challenges.difficulty import Difficulty
from captcha_server.challenges.refusals import Reason, RefusedError
from captcha_server.challenges.sites import Site
from captcha_server.challenges.traffic import HOUR
from captcha_server.challenges.visitors import Client
from captcha_server.db.prepared import Database

_SHORTFALL_ALLOWED = 2  # Terms move while a visitor works, most of all in a crowd.
_FREE_FAILURES = 2
_NETWORK_FAILURES_AT_ONE_GRID, _SITE_FAILURES_AT_ONE_GRID = 24, 50
SITE_SECONDS_A_FAILURE = 15
_FORGIVEN_A_CLIENT, FORGIVEN_A_CROWD = 2, 3
_CLIENT_BURST = 600
_CLIENT_GRIDS_A_DOUBLING, _CROWD_GRIDS_A_DOUBLING = 100, 1000
_MOST_DOUBLINGS, _MOST_DOUBLINGS_IN_A_FLOOD = 5, 7


@dataclass(frozen=True)
class Terms:
    work: float
    """As a multiple of a first attempt's."""
    grids: int


class _Measure(NamedTuple):
    """One thing that is counted for a client, for its network and for the site.

    A client above its share is counted for itself alone, and a network above its share is not counted for the
    site. Each bucket drains faster than the one inside it, so one client can never set its network's terms,
    nor one network the site's.
    """

    client: Bucket
    network: Bucket
    site: Bucket
    client_share: float
    network_share: float

    @property
    def buckets(self) -> tuple[Bucket, Bucket, Bucket]:
        return self.client, self.network, self.site

    def not_counted_in(self, levels: dict[Bucket, float]) -> tuple[Bucket, ...]:
        if levels[self.client] > self.client_share:
            return self.network, self.site
        return (self.site,) if levels[self.network] > self.network_share else ()


def failure_buckets(client: Client) -> tuple[Bucket, Bucket]:
    """The recent failures of a client and of its network."""
    # Keys begin with their owner, so that one owner's rows share a page.
    return (
        Bucket(f"{client.address} failures", seconds_a_unit=60, capacity=30),
        Bucket(f"{client.network} network failures", seconds_a_unit=30, capacity=60),
    )


class Limits:
    """The limits on one client's grids at one site.

    The records of clients and networks follow them across sites, because sites share their pictures.
    """

    def __init__(self, sitekey: str, client: Client, difficulty: Difficulty) -> None:
        self._difficulty = difficulty
        self._failures = _Measure(
            *failure_buckets(client),
            Bucket(f"{sitekey} failures", SITE_SECONDS_A_FAILURE, capacity=120),
            client_share=8,
            network_share=_NETWORK_FAILURES_AT_ONE_GRID,
        )
        self._grids = _Measure(
            Bucket(f"{client.address} grids", seconds_a_unit=0.5, capacity=1400),
            Bucket(f"{client.network} network grids", seconds_a_unit=0.1, capacity=6000),
            Bucket(f"{sitekey} grids", seconds_a_unit=0.02, capacity=12_000),
            client_share=50,
            network_share=100,
        )

    def terms(self, database: Database) -> Terms:
        return self._terms(read_levels(database, [*self._failures.buckets, *self._grids.buckets]))

    def count_attempt(self, database: Database, paid: float, *, failure: bool) -> Terms:
        """Count a grid, and return the terms from now on. `paid` is its work, measured as `Terms.work` is."""
        units = dict.fromkeys(self._failures.buckets, int(failure)) | dict.fromkeys(self._grids.buckets, 1)
        # Adding first and taking back after lets no burst of requests outrun the price or its share.
        after = add_units(database, units)
        price = self._terms({bucket: level - units[bucket] for bucket, level in after.items()}).work
        # A bot cannot collect cheap proofs of work to use later.
        is_short = _SHORTFALL_ALLOWED * paid < price
        excess = (
            units if is_short else [*self._failures.not_counted_in(after), *self._grids.not_counted_in(after)]
        )
        if excess:
            after |= add_units(database, {bucket: -units[bucket] for bucket in excess})
        if is_short:
            raise RefusedError(Reason.MORE_WORK)
        return self._terms(after)

    def count_pass(self, database: Database, grids: int = 1) -> None:
        """Two grids earn twice as much, or a crowd that was stepped up would fail too often to step down."""
        forgiven = _FORGIVEN_A_CLIENT, FORGIVEN_A_CROWD, FORGIVEN_A_CROWD
        add_units(database, {b: -grids * n for b, n in zip(self._failures.buckets, forgiven, strict=True)})

    def _terms(self, levels: dict[Bucket, float]) -> Terms:
        failures, grids = self._failures, self._grids
        crowd_fails = (
            levels[failures.network] > _NETWORK_FAILURES_AT_ONE_GRID
            or levels[failures.site] > _SITE_FAILURES_AT_ONE_GRID
        )
        for_failing = max(0, levels[failures.client] - _FREE_FAILURES) / 2 + 2 * crowd_fails
        for_load = max(levels[grids.network], levels[grids.site]) / _CROWD_GRIDS_A_DOUBLING
        for_flooding = max(0, levels[grids.client] - _CLIENT_BURST) / _CLIENT_GRIDS_A_DOUBLING
        doublings = min(for_failing + for_load, _MOST_DOUBLINGS) + for_flooding
        stepped_up = crowd_fails or levels[failures.client] > self._difficulty.one_grid_until
        return Terms(work=2 ** min(doublings, _MOST_DOUBLINGS_IN_A_FLOOD), grids=2 if stepped_up else 1)


class ProofQuotas:
    """The passes an hour that the route without pictures gives to a client, to its network and in all."""

    def __init__(self, site: Site, client: Client) -> None:
        an_hour = {
            f"{client.address} proofs {site.sitekey}": site.level.proofs_a_client,
            f"{client.network} network proofs {site.sitekey}": site.level.proofs_a_network,
            f"{site.sitekey} proofs": site.level.proofs_a_site,
        }
        self._buckets = [Bucket(key, HOUR / quota, math.inf) for key, quota in an_hour.items()]
        self._is_open = site.proof_route

    def check(self, database: Database) -> None:
        levels = read_levels(database, self._buckets)
        self._refuse_excess({bucket: level + 1 for bucket, level in levels.items()})

    def use(self, connection: Connection) -> None:
        """Count one pass. Roll back if this raises."""
        self._refuse_excess(add_units(connection, dict.fromkeys(self._buckets, 1)))

    def _refuse_excess(self, levels: dict[Bucket, float]) -> None:
        if not self._is_open:
            raise RefusedError(Reason.NO_PROOF_ROUTE)
        wait = max(level * bucket.seconds_a_unit - HOUR for bucket, level in levels.items())
        if wait > 0:
            raise RefusedError(Reason.QUOTA_SPENT, retry_after=math.ceil(wait))
