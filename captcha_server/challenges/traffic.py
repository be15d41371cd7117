"""Attempts, summed by hour, site and recipe as they happen, so that no query grows with their number."""

import time
from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import Any, NamedTuple

from sqlalchemy import BigInteger, ColumnElement, Connection, cast, func, select

from captcha_server.db.schema import SOLVE_SECONDS, TRAFFIC_COUNTS, traffic
from captcha_server.db.upserts import adding

HOUR = 3600

_DAYS_BY_THE_HOUR, _DAYS_BY_THE_DAY = 31, 400


class Slot(NamedTuple):
    hour: int
    sitekey: str
    recipe_id: int
    """0 for free passes and for the route without pictures."""


class Totals(Counter[str]):
    @property
    def first_try_rate(self) -> float | None:
        return self["first_passes"] / self["first_tries"] if self["first_tries"] else None

    @property
    def unanswered(self) -> int:
        return max(0, self["grids"] - self["answers"])

    @property
    def median_seconds(self) -> float | None:
        """Of a passed challenge's last grid, interpolated within its bin. The last bin has no upper end."""
        rank, low = self["passes"] / 2, 0
        for high in SOLVE_SECONDS[:-1] if rank else ():
            if rank <= (count := self[f"within_{high}"]):
                return low + (high - low) * rank / count
            rank, low = rank - count, high
        return low or None


def this_hour() -> int:
    return int(time.time() // HOUR)


def solve_bin(seconds: float) -> str:
    return f"within_{next((limit for limit in SOLVE_SECONDS if seconds <= limit), SOLVE_SECONDS[-1])}"


def add_traffic(connection: Connection, counts: Mapping[Slot, Counter[str]]) -> None:
    # In one order, or two workers could deadlock on PostgreSQL.
    if rows := [
        slot._asdict() | {name: counts[slot][name] for name in TRAFFIC_COUNTS} for slot in sorted(counts)
    ]:
        connection.execute(adding(connection.dialect.name, traffic), rows)


def totals_by(
    connection: Connection, key: ColumnElement[Any], *conditions: ColumnElement[bool]
) -> dict[Any, Totals]:
    sums = [cast(func.sum(traffic.c[name]), BigInteger) for name in TRAFFIC_COUNTS]
    rows = connection.execute(select(key.label("key"), *sums).where(*conditions).group_by("key"))
    return {row[0]: Totals(dict(zip(TRAFFIC_COUNTS, row[1:], strict=True))) for row in rows}


def totals(connection: Connection, hours: int) -> Totals:
    return summed(totals_by(connection, traffic.c.recipe_id, traffic.c.hour > this_hour() - hours))


def summed(parts: Mapping[Any, Totals]) -> Totals:
    return Totals({name: sum(part[name] for part in parts.values()) for name in TRAFFIC_COUNTS})


def roll_up(connection: Connection) -> None:
    """Merge old hours into their day, and old days into hour 0. Every total stays the same."""
    today, hour = this_hour() // 24, traffic.c.hour
    first_hour, first_day = 24 * (today - _DAYS_BY_THE_HOUR), 24 * (today - _DAYS_BY_THE_DAY)
    due = ((hour < first_hour) & (hour % 24 != 0)) | ((hour < first_day) & (hour > 0))
    merged: dict[Slot, Counter[str]] = defaultdict(Counter)
    for row in connection.execute(traffic.delete().where(due).returning(traffic)).mappings():
        day = row["hour"] // 24 * 24 if row["hour"] >= first_day else 0
        merged[Slot(day, row["sitekey"], row["recipe_id"])].update(
            {name: row[name] for name in TRAFFIC_COUNTS}
        )
    add_traffic(connection, merged)
