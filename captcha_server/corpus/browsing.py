"""The listings of the corpus that the dashboard and the commands show."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import ColumnElement, Connection, Engine, Row, Select, func, select

from captcha_server.db.schema import Corpus, categories, look_alikes, sources

Rows = Sequence[Row[*tuple[Any, ...]]]


def category_rows(connection: Connection, corpus: Corpus) -> Rows:
    held = (
        select(sources.c.category_id, func.count().label("pictures"), func.min(sources.c.id).label("cover"))
        .group_by(sources.c.category_id)
        .subquery()
    )
    query = select(categories, held.c.pictures, held.c.cover).join(
        held, held.c.category_id == categories.c.id
    )
    return connection.execute(query.where(categories.c.corpus == corpus).order_by(categories.c.key)).all()


def look_alikes_of(connection: Connection, category_id: int) -> set[int]:
    return set(
        connection.scalars(select(look_alikes.c.other_id).where(look_alikes.c.category_id == category_id))
    )


def pictures_where(*conditions: ColumnElement[bool]) -> Select[*tuple[Any, ...]]:
    columns = sources.c[
        "id", "name", "category_id", "twin_id", "confidence", "reveals", "misses", "set_aside_at"
    ]
    joined = select(*columns, categories.c.name.label("category")).join(
        categories, categories.c.id == sources.c.category_id
    )
    return joined.where(*conditions)


def near_duplicates() -> Select[*tuple[Any, ...]]:
    """Each later picture, with the earlier one that it resembles."""
    twin, home = sources.alias(), categories.alias()
    return (
        pictures_where()
        .add_columns(twin.c.name.label("twin_name"), home.c.name.label("twin_category"))
        .join(twin, twin.c.id == sources.c.twin_id)
        .join(home, home.c.id == twin.c.category_id)
        .order_by(sources.c.id)
    )


def exposure(engine: Engine, *, set_aside_only: bool) -> list[dict[str, Any]]:
    """List how often each picture was shown, revealed and missed, the most missed first."""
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
