"""Leaky buckets in the database, so that every worker and machine counts together.

A row holds the time at which its bucket will have drained. Pouring is one atomic statement, and a row whose
time has passed says nothing and can go.
"""

import time
from collections.abc import Mapping, Sequence
from functools import cache
from typing import NamedTuple

from sqlalchemy import ClauseElement, Connection, Text, bindparam, func, select

from captcha_server.db.prepared import Prepared
from captcha_server.db.schema import buckets
from captcha_server.db.upserts import dialect_insert


class Bucket(NamedTuple):
    key: str
    seconds_a_drop: float
    brim: float
    """What is poured above this level is lost, so that recovery takes a bounded time."""


def levels(connection: Connection, wanted: Sequence[Bucket]) -> list[float]:
    keys = {f"key{place}": bucket.key for place, bucket in enumerate(wanted)}
    return _levels(wanted, dict(_reading(len(wanted)).rows(connection, keys)), time.time())


def pour(connection: Connection, drops: Mapping[Bucket, float]) -> list[float]:
    """Add to each bucket, or take from it, and return the new levels. The caller commits or rolls back."""
    now, values = time.time(), dict[str, object]()
    # In one order, or two workers could deadlock.
    for place, (bucket, count) in enumerate(sorted(drops.items())):
        values |= {
            f"key{place}": bucket.key,
            f"poured_at{place}": now,
            f"drained_at{place}": now + count * bucket.seconds_a_drop,
            f"ceiling{place}": now + bucket.brim * bucket.seconds_a_drop,
        }
    return _levels(list(drops), dict(_pouring(len(drops)).rows(connection, values)), now)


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
def _reading(count: int) -> Prepared:
    keys = [bindparam(f"key{place}", type_=Text) for place in range(count)]
    return Prepared(lambda _: select(buckets.c.key, buckets.c.drained_at).where(buckets.c.key.in_(keys)))


@cache
def _pouring(count: int) -> Prepared:
    def build(dialect: str) -> ClauseElement:
        rows = [
            {c.name: bindparam(f"{c.name}{place}", type_=c.type) for c in buckets.c} for place in range(count)
        ]
        insert = dialect_insert(dialect, buckets).values(rows)
        least, greatest = (func.min, func.max) if dialect == "sqlite" else (func.least, func.greatest)
        new = insert.excluded
        drained_at = least(
            new.ceiling, greatest(buckets.c.drained_at, new.poured_at) + new.drained_at - new.poured_at
        )
        return insert.on_conflict_do_update(
            index_elements=[buckets.c.key], set_={"drained_at": drained_at, "poured_at": new.poured_at}
        ).returning(buckets.c.key, buckets.c.drained_at)

    return Prepared(build)
