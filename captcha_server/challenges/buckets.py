"""Leaky buckets, which count recent events. They are in the database, so that all workers count together.

A row holds the time at which its bucket will be empty. Adding to it is one atomic statement, and a row whose
time has passed can be deleted.
"""

import time
from collections.abc import Mapping, Sequence
from functools import cache
from typing import NamedTuple

from sqlalchemy import ClauseElement, Connection, Text, bindparam, func, select

from captcha_server.db.prepared import Database, Prepared
from captcha_server.db.schema import buckets
from captcha_server.db.upserts import dialect_insert


class Bucket(NamedTuple):
    key: str
    seconds_a_unit: float
    """How long one unit takes to drain."""
    capacity: float
    """What is added above this level is lost, so that recovery takes a bounded time."""


def read_levels(database: Database, wanted: Sequence[Bucket]) -> dict[Bucket, float]:
    keys = {f"key{index}": bucket.key for index, bucket in enumerate(wanted)}
    return _levels(wanted, _reading(len(wanted)).rows(database, keys), time.time())


def add_units(database: Database, units: Mapping[Bucket, float]) -> dict[Bucket, float]:
    """Add to each bucket, or take from it, and return the new levels."""
    now, values = time.time(), dict[str, object]()
    # Rows are locked in one order, or two workers could deadlock.
    for index, (bucket, count) in enumerate(sorted(units.items())):
        values |= {
            f"key{index}": bucket.key,
            f"changed_at{index}": now,
            f"drained_at{index}": now + count * bucket.seconds_a_unit,
            f"ceiling{index}": now + bucket.capacity * bucket.seconds_a_unit,
        }
    return _levels(list(units), _adding(len(units)).rows(database, values), now)


def forget_drained(connection: Connection) -> None:
    """Delete empty buckets, and let those drain again that a clock which was set back left in the future."""
    now = time.time()
    # Skipping rows in use keeps this from deadlocking with `add_units` on PostgreSQL.
    unused = select(buckets.c.key).with_for_update(skip_locked=True)
    connection.execute(buckets.delete().where(buckets.c.key.in_(unused.where(buckets.c.drained_at < now))))
    connection.execute(
        buckets.update()
        .where(buckets.c.key.in_(unused.where(buckets.c.changed_at > now)))
        .values(changed_at=now, drained_at=buckets.c.drained_at - buckets.c.changed_at + now)
    )


def _levels(
    wanted: Sequence[Bucket], rows: Sequence[tuple[str, float, float]], now: float
) -> dict[Bucket, float]:
    # A clock that is behind the last change must not make a bucket fuller than that change left it.
    seconds = {key: max(0, drained_at - max(now, changed_at)) for key, changed_at, drained_at in rows}
    # Rounded, because times this large leave a level of 1 a little over or under.
    return {bucket: round(seconds.get(bucket.key, 0) / bucket.seconds_a_unit, 3) for bucket in wanted}


_STATE = buckets.c["key", "changed_at", "drained_at"]


@cache
def _reading(count: int) -> Prepared:
    keys = [bindparam(f"key{index}", type_=Text) for index in range(count)]
    return Prepared(lambda _: select(*_STATE).where(buckets.c.key.in_(keys)))


@cache
def _adding(count: int) -> Prepared:
    def build(dialect: str) -> ClauseElement:
        rows = [
            {c.name: bindparam(f"{c.name}{index}", type_=c.type) for c in buckets.c} for index in range(count)
        ]
        insert = dialect_insert(dialect, buckets).values(rows)
        least, greatest = (func.min, func.max) if dialect == "sqlite" else (func.least, func.greatest)
        old, new = buckets.c, insert.excluded
        seconds_left = greatest(0, old.drained_at - greatest(old.changed_at, new.changed_at))
        changes = {
            "drained_at": least(new.ceiling, new.drained_at + seconds_left),
            "changed_at": new.changed_at,
        }
        return insert.on_conflict_do_update(index_elements=[old.key], set_=changes).returning(*_STATE)

    return Prepared(build)
