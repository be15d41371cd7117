"""How exposed each source is, and the operator's review of those that people get wrong."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import ColumnElement, Engine, select

from captcha_server.corpus.categories import named_sources
from captcha_server.db import changing_pool
from captcha_server.db.schema import Corpus, categories, sources


def exposure(engine: Engine, *, set_aside_only: bool) -> list[dict[str, Any]]:
    """The most missed first."""
    set_aside = sources.c.set_aside_at.is_not(None)
    query = (
        select(
            categories.c.name.label("category"),
            sources.c.name.label("picture"),
            sources.c.showings,
            sources.c.reveals,
            sources.c.misses,
            set_aside.label("set_aside"),
        )
        .join(categories, categories.c.id == sources.c.category_id)
        .where(categories.c.corpus == Corpus.OWN, *([set_aside] if set_aside_only else []))
        .order_by(sources.c.misses.desc(), sources.c.reveals.desc(), sources.c.id)
    )
    with engine.connect() as connection:
        return [dict(row) for row in connection.execute(query).mappings()]


def restore_sources(engine: Engine, category: str, names: Sequence[str] = ()) -> int:
    """Put back a category's set-aside pictures, or those named, with no misses. Returns how many."""
    with engine.connect() as connection:
        named = named_sources(connection, category, names, sources.c.set_aside_at.is_not(None))
    return restore_where(engine, named)


def restore_where(engine: Engine, chosen: ColumnElement[bool]) -> int:
    with changing_pool(engine) as connection:
        return connection.execute(sources.update().where(chosen).values(set_aside_at=None, misses=0)).rowcount
