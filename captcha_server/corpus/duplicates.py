"""Pictures that are nearly the same. A bot that learns one has learned the other."""

from collections.abc import Sequence
from itertools import batched

import numpy as np
from numpy.typing import NDArray
from sqlalchemy import Engine, bindparam, select

from captcha_server.corpus.categories import in_corpus
from captcha_server.db.schema import Corpus, sources

_ALIKE = 0.992
_AT_ONCE = 256


def find_twins(engine: Engine) -> None:
    """Compare each new source with the earlier ones, by the correlation of their thumbnails."""
    query = select(sources.c.id, sources.c.twin_id, sources.c.thumbnail).where(
        in_corpus(Corpus.OWN, Corpus.STUDY, Corpus.UNSORTED)
    )
    with engine.connect() as connection:
        rows = connection.execute(query.order_by(sources.c.id)).all()
    if not (new := [index for index, row in enumerate(rows) if row.twin_id is None]):
        return
    thumbnails = _standardised([row.thumbnail for row in rows])
    found = []
    for chunk in np.array_split(new, -(-len(new) // _AT_ONCE)):
        for index, likeness in zip(chunk, thumbnails[chunk] @ thumbnails[: chunk[-1]].T, strict=True):
            nearest = likeness[:index].argmax() if index else None
            twin = rows[nearest].id if nearest is not None and likeness[nearest] > _ALIKE else 0
            found.append({"source": rows[index].id, "twin": twin})
    with engine.begin() as connection:
        connection.execute(
            sources.update().where(sources.c.id == bindparam("source")).values(twin_id=bindparam("twin")),
            found,
        )


def resemble_any(thumbnails: Sequence[bytes], others: Sequence[bytes]) -> list[bool]:
    """Say for each thumbnail whether it is nearly the same as one of the others."""
    columns = _standardised(others).T
    alike: list[bool] = []
    for batch in batched(thumbnails, _AT_ONCE, strict=False):
        alike += ((_standardised(batch) @ columns).max(1) > _ALIKE).tolist()
    return alike


def _standardised(thumbnails: Sequence[bytes]) -> NDArray[np.float32]:
    """Make a row of each thumbnail, such that the product of two rows is their correlation."""
    rows = np.array([np.frombuffer(thumbnail, np.uint8) for thumbnail in thumbnails], np.float32)
    rows -= rows.mean(1, keepdims=True)
    rows /= np.linalg.norm(rows, axis=1, keepdims=True).clip(1e-6)
    return rows
