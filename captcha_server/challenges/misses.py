"""Sources that people get wrong.

A miss counts only when its visitor goes on to pass a grid. A bot that can pass could still report the tiles
that fool it, or all of them, so every step from a report to a withdrawal has a cap.
"""

import time
from collections import Counter
from collections.abc import Sequence

from sqlalchemy import Engine, func, select

from captcha_server.balance import askable, depths
from captcha_server.challenges.buckets import Bucket, add_units, read_levels
from captcha_server.db import changing_pool
from captcha_server.db.schema import Corpus, sources
from captcha_server.pool.serving import serving

MOST_MISSES_A_GRID = 2
MISSES_TO_SET_ASIDE = 5

_DAY = 24 * 3600
_MISSES_A_NETWORK_A_DAY = 4
_LEAST_SHARE_MISSED = 0.25
_SHARE_SET_ASIDE_A_DAY, _SHARE_SET_ASIDE = 0.01, 0.05


def count_misses(engine: Engine, network: str, source_ids: Sequence[int]) -> None:
    allowance = Bucket(
        f"misses {network}", _DAY / _MISSES_A_NETWORK_A_DAY, capacity=2 * _MISSES_A_NETWORK_A_DAY
    )
    for source_id in source_ids:
        repeats = Bucket(f"misses {network} {source_id}", 7 * _DAY, capacity=2)
        with engine.connect() as connection:
            reported, repeated = add_units(connection, {allowance: 1, repeats: 1}).values()
            if reported > _MISSES_A_NETWORK_A_DAY or repeated > 1:
                continue
            count = sources.update().where(sources.c.id == source_id).values(misses=sources.c.misses + 1)
            row = connection.execute(count.returning(sources.c.misses, sources.c.reveals)).first()
            connection.commit()
        if row and row.misses >= max(MISSES_TO_SET_ASIDE, _LEAST_SHARE_MISSED * (row.misses + row.reveals)):
            _set_aside(engine, source_id)


def _set_aside(engine: Engine, source_id: int) -> None:
    with changing_pool(engine) as connection:
        served = serving(connection, Corpus.OWN)[1]
        with_it = Counter((source.category, source.decoy) for source in served)
        without = Counter((source.category, source.decoy) for source in served if source.id != source_id)
        today = Bucket("set aside", _DAY / max(1, _SHARE_SET_ASIDE_A_DAY * len(served)), capacity=len(served))
        waiting = connection.scalar(select(func.count(sources.c.set_aside_at))) or 0
        if (
            without != with_it
            and len(depths(askable(without))) == len(depths(with_it))  # No question closes.
            and waiting < _SHARE_SET_ASIDE * len(served)
            and (read_levels(connection, [today])[today] + 1) * today.seconds_a_unit <= _DAY
        ):
            add_units(connection, {today: 1})
            connection.execute(
                sources.update().where(sources.c.id == source_id).values(set_aside_at=time.time())
            )
