"""Pictures that are nearly the same. A bot that learns one has learned the other."""

import numpy as np
from sqlalchemy import Engine, bindparam, select

from captcha_server.corpus.categories import in_corpus
from captcha_server.db.schema import Corpus, sources

_ALIKE = 0.992
_AT_ONCE = 256


def find_twins(engine: Engine) -> None:
    """Compare each new source with the earlier ones, by the correlation of their thumbnails."""
    query = select(sources.c.id, sources.c.twin_id, sources.c.thumbnail).where(~in_corpus(Corpus.STARTER))
    with engine.connect() as connection:
        rows = connection.execute(query.order_by(sources.c.id)).all()
    if not (new := [index for index, row in enumerate(rows) if row.twin_id is None]):
        return
    thumbnails = np.array([np.frombuffer(row.thumbnail, np.uint8) for row in rows], np.float32)
    thumbnails -= thumbnails.mean(1, keepdims=True)
    thumbnails /= np.linalg.norm(thumbnails, axis=1, keepdims=True).clip(1e-6)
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
