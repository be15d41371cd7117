"""Keeping the stored decoys balanced as the corpus changes."""

import time

from sqlalchemy import ColumnElement, Connection, bindparam, func, select

# A web worker loads these only if its dashboard edits the corpus.
lazy import numpy as np

from captcha_server.corpus.readiness import has_fair_decoy, has_tile
from captcha_server.corpus.study_pictures import copies_of_study_pictures
from captcha_server.db.schema import Corpus, categories, look_alikes, sources, tiles
lazy from captcha_server.corpus.matching import FREE, match_decoys


def is_bound() -> ColumnElement[bool]:
    """A source that visitors may have seen keeps its decoy: a second would single out its true category."""
    return (sources.c.showings > 0) | (sources.c.leased_until > time.time()) | has_tile()


def withdraw_study_copies(connection: Connection) -> set[int]:
    """Take the decoy and the tiles from each copy of a study picture, so that it cannot serve."""
    if barred := copies_of_study_pictures(connection):
        each = [{"source": source_id} for source_id in barred]
        connection.execute(tiles.delete().where(tiles.c.source_id == bindparam("source")), each)
        update = sources.update().where(sources.c.id == bindparam("source"))
        connection.execute(update.values(decoy_id=None), each)
    return barred


def assign_decoys(connection: Connection, corpus: Corpus) -> None:
    """Choose anew for every source that is not yet bound to its decoy. Call it within `changing_pool`."""
    barred = withdraw_study_copies(connection) if corpus is Corpus.OWN else set()
    doubtful = ((sources.c.rejections > 0) & ~has_tile()) | sources.c.set_aside_at.is_not(None)
    # A new decoy would reset a rejected source's count of tries, and undo `swap_decoy`.
    bound = is_bound() | doubtful
    rows = connection.execute(
        select(
            *sources.c["id", "category_id", "decoy_id", "thumbnail"],
            bound.label("bound"),
            doubtful.label("doubtful"),
        )
        .join(categories, categories.c.id == sources.c.category_id)
        .where(categories.c.corpus == corpus)
        .order_by(sources.c.pixel_digest)
    ).all()
    rows = [row for row in rows if row.id not in barred]
    if not rows:
        return
    ids = sorted({row.category_id for row in rows} | {row.decoy_id for row in rows} - {None})
    number = {category_id: index for index, category_id in enumerate(ids)}
    matched = match_decoys(
        np.array([number[row.category_id] for row in rows]),
        np.array([number.get(row.decoy_id, FREE) if row.bound else FREE for row in rows]),
        np.array([np.frombuffer(row.thumbnail, np.uint8) for row in rows], dtype=float),
        [
            (number[a], number[b])
            for a, b in connection.execute(select(look_alikes))
            if a in number and b in number
        ],
        np.array([row.doubtful for row in rows], dtype=bool),
    )
    decoys = [None if index == FREE else ids[index] for index in matched]
    changes = [
        {"source": row.id, "decoy": decoy}
        for row, decoy in zip(rows, decoys, strict=True)
        if decoy != row.decoy_id
    ]
    if changes:
        update = sources.update().where(sources.c.id == bindparam("source"))
        connection.execute(update.values(decoy_id=bindparam("decoy"), rejections=0), changes)


def swap_decoy(connection: Connection, source_id: int) -> bool:
    """Give a rejected source another decoy, if no visitor can have seen it. Returns whether it got one.

    It swaps with an unbound source of its own category, so that every question keeps its pairs.
    """
    this = sources.c.id == source_id
    unseen = select(*sources.c["category_id", "decoy_id"]).where(this, sources.c.showings == 0, ~has_tile())
    if not (rejected := connection.execute(unseen).first()):
        return False
    free = (sources.c.rejections == 0) & ~is_bound() & has_fair_decoy()
    other = connection.execute(
        select(*sources.c["id", "decoy_id"])
        .where(sources.c.category_id == rejected.category_id, sources.c.decoy_id != rejected.decoy_id, free)
        .order_by(func.random())
        .limit(1)
    ).first()
    if other is None:
        return False
    # Another generator may have leased it meanwhile.
    still_free = sources.update().where(sources.c.id == other.id, free)
    if not connection.execute(still_free.values(decoy_id=rejected.decoy_id)).rowcount:
        return False
    connection.execute(sources.update().where(this).values(decoy_id=other.decoy_id))
    return True
