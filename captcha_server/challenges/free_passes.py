"""Tokens without a grid, on a site whose `puzzle` is "auto".

A client and its network each have a few free passes, which come back slowly. The site has a small base
allowance, and what people have earned for it. When both run out, everyone gets grids for a while. The grids
that are passed in that time measure the site's usual level, and earn its next allowance. Free passes never
raise it, so a bot cannot teach a site that a flood is usual.
"""

import math
from enum import Enum

from sqlalchemy import Connection

from captcha_server.challenges.buckets import Bucket, add_units, read_levels
from captcha_server.challenges.limits import failure_buckets
from captcha_server.challenges.traffic import HOUR
from captcha_server.challenges.visitors import Client
from captcha_server.db.prepared import Database
from captcha_server.settings import Settings

WORK = 4
"""The proof of work for a free pass, as a multiple of a first grid's."""

_CLIENT_BURST, _CLIENT_AN_HOUR = 8, 6
_NETWORK_BURST, _NETWORK_AN_HOUR = 32, 60
_CLIENT_FAILURES, _NETWORK_FAILURES = 1, 8
_BASE_BURST_HOURS = 0.5
_CLOSED_SECONDS = 300
_EARNED_A_GRID = 50  # So a busy site shows a grid to about one visitor in forty.
_EARNED_BURST_SECONDS = 60


class Record(Enum):
    """What speaks for or against a free pass. The values are reCAPTCHA v3's scores."""

    CALM = 0.9
    REPEATING = 0.7
    SITE_BUSY = 0.3
    SUSPECT = 0.1

    @property
    def passes(self) -> bool:
        return self in (Record.CALM, Record.REPEATING)


class FreePasses:
    """One client's free passes at one site."""

    def __init__(self, settings: Settings, sitekey: str, client: Client) -> None:
        self._failures = failure_buckets(client)
        self._client = Bucket(f"{client.address} free {sitekey}", HOUR / _CLIENT_AN_HOUR, math.inf)
        self._network = Bucket(f"{client.network} network free {sitekey}", HOUR / _NETWORK_AN_HOUR, math.inf)
        self._base = Bucket(f"{sitekey} free", HOUR / settings.free_passes, math.inf)
        self._base_burst = _BASE_BURST_HOURS * settings.free_passes
        self._earned = Bucket(f"{sitekey} free earned", seconds_a_unit=60, capacity=math.inf)
        # These two count seconds: by how many the earned passes are ahead of their pace, and how many are
        # left of the time in which everyone gets a grid.
        self._ahead = Bucket(f"{sitekey} free ahead", seconds_a_unit=1, capacity=math.inf)
        self._closed = Bucket(f"{sitekey} free closed", seconds_a_unit=1, capacity=_CLOSED_SECONDS)
        self._own = [self._client, self._network, self._base, self._earned, self._ahead, self._closed]

    def has_one(self, database: Database) -> bool:
        return self._record(read_levels(database, [*self._own, *self._failures]), can_show_grid=True).passes

    def take(self, connection: Connection, *, can_show_grid: bool) -> Record:
        """Count a free pass if the record allows one. The caller commits.

        A visitor who cannot be shown a grid gets what is left of the allowance even while others get grids.
        """
        # Adding nothing locks the rows, so that no two workers give away the same pass.
        levels = add_units(connection, dict.fromkeys(self._own, 0)) | read_levels(connection, self._failures)
        record = self._record(levels, can_show_grid=can_show_grid)
        if not record.passes:
            return record
        units: dict[Bucket, float] = {self._client: 1, self._network: 1}
        if self._has_earned(levels):
            units |= {self._earned: -1, self._ahead: HOUR / levels[self._earned]}
        else:
            units[self._base] = 1
        levels |= add_units(connection, units)
        if not (self._site_has_one(levels) or levels[self._closed]):
            emptied = {bucket: -levels[bucket] for bucket in (self._earned, self._ahead)}
            add_units(connection, emptied | {self._closed: _CLOSED_SECONDS})
        return record

    def count_passed_grid(self, database: Database) -> None:
        """Give the client its free passes back, since many people may share its address."""
        units: dict[Bucket, float] = dict.fromkeys((self._client, self._network), -_CLIENT_BURST)
        if read_levels(database, [self._closed])[self._closed]:
            units[self._earned] = _EARNED_A_GRID
        add_units(database, units)

    def _record(self, levels: dict[Bucket, float], *, can_show_grid: bool) -> Record:
        client_failures, network_failures = (levels[bucket] for bucket in self._failures)
        if (
            levels[self._client] + 1 > _CLIENT_BURST
            or levels[self._network] + 1 > _NETWORK_BURST
            or client_failures > _CLIENT_FAILURES
            or network_failures > _NETWORK_FAILURES
        ):
            return Record.SUSPECT
        if not self._site_has_one(levels) or (can_show_grid and levels[self._closed]):
            return Record.SITE_BUSY
        is_repeating = client_failures or levels[self._client] + 1 > _CLIENT_BURST / 2
        return Record.REPEATING if is_repeating else Record.CALM

    def _site_has_one(self, levels: dict[Bucket, float]) -> bool:
        return self._has_earned(levels) or levels[self._base] + 1 <= self._base_burst

    def _has_earned(self, levels: dict[Bucket, float]) -> bool:
        """Earned passes are given at a pace at which those that are left would last an hour."""
        return levels[self._earned] >= 1 and levels[self._ahead] < _EARNED_BURST_SECONDS


def given_away(settings: Settings, addresses: int, people_an_hour: float = 0) -> float:
    """The most free tokens an hour that a bot can keep getting, with each address in a network of its own.

    `people_an_hour` is the site's own traffic. What those people earn for the site, less their own use of it,
    is open to the bot too.
    """
    earned = _EARNED_A_GRID * people_an_hour * _CLOSED_SECONDS / HOUR
    return min(addresses * _CLIENT_AN_HOUR, settings.free_passes + earned - people_an_hour)
