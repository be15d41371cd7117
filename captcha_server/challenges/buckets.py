"""Leaky buckets in the database, so that every worker and machine counts together.

A row holds the time at which its bucket will have drained. Pouring is one atomic statement, and a row whose
time has passed says nothing and can go.
"""

import time
from collections.abc import Mapping, Sequence
from functools import cache
from typing import NamedTuple

from sqlalchemy import Connection, Executable, bindparam, func, select

from captcha_server.db.schema import buckets
from captcha_server.db.upserts import dialect_insert

_READ = select(buckets.c.key, buckets.c.drained_at).where(
    buckets.c.key.in_(bindparam("keys", expanding=True))
)


class Bucket(NamedTuple):
    key: str
    seconds_a_drop: float
    brim: float
    """What is poured above this level is lost, so that recovery takes a bounded time."""


def levels(connection: Connection, wanted: Sequence[Bucket]) -> list[float]:
    rows = connection.execute(_READ, {"keys": [bucket.key for bucket in wanted]})
    return _levels(wanted, dict(rows.all()), time.time())


def pour(connection: Connection, drops: Mapping[Bucket, float]) -> list[float]:
    """Add to each bucket, or take from it, and return the new levels. The caller commits or rolls back."""
    now = time.time()
    rows = [
        {
            "key": bucket.key,
            "poured_at": now,
            "drained_at": now + count * bucket.seconds_a_drop,
            "ceiling": now + bucket.brim * bucket.seconds_a_drop,
        }
        for bucket, count in sorted(drops.items())  # In one order, or two workers could deadlock.
    ]
    return _levels(list(drops), dict(connection.execute(_upsert(connection.dialect.name), rows).all()), now)


def forget_drained(connection: Connection) -> None:
    # Skipping rows in use keeps this from deadlocking with a pour on PostgreSQL.
    drained = (
        select(buckets.c.key).where(buckets.c.drained_at < time.time()).with_for_update(skip_locked=True)
    )
    connection.execute(buckets.delete().where(buckets.c.key.in_(drained)))


def _levels(wanted: Sequence[Bucket], drained_at: Mapping[str, float], now: float) -> list[float]:
    # Rounded, because times this large leave a level of 1 a little over or under.
    return [round(max(0, drained_at.get(b.key, 0) - now) / b.seconds_a_drop, 3) for b in wanted]


@cache
def _upsert(dialect: str) -> Executable:
    insert = dialect_insert(dialect, buckets)
    least, greatest = (func.min, func.max) if dialect == "sqlite" else (func.least, func.greatest)
    new = insert.excluded
    drained_at = least(
        new.ceiling, greatest(buckets.c.drained_at, new.poured_at) + new.drained_at - new.poured_at
    )
    upsert: Executable = insert.on_conflict_do_update(
        index_elements=[buckets.c.key], set_={"drained_at": drained_at, "poured_at": new.poured_at}
    ).returning(buckets.c.key, buckets.c.drained_at)
    return upsert
