"""Changing the operator's pictures and categories. Whatever a change makes untrue leaves service with it."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext

from sqlalchemy import ColumnElement, Connection, Engine, bindparam, case, exists, select

from captcha_server.corpus.categories import (
    ensure_category,
    find_category,
    in_corpus,
    named_sources,
)
from captcha_server.corpus.decoys import assign_decoys
from captcha_server.corpus.names import checked_name, name_key
from captcha_server.corpus.readiness import has_fair_decoy
from captcha_server.corpus.study_pictures import delete_study_pictures
from captcha_server.db import changing_pool
from captcha_server.db.schema import Corpus, categories, look_alikes, sources, tiles
from captcha_server.errors import CaptchaError

SAFE_CONFIDENCE = 0.9
"""The least confidence at which a model's suggestions are confirmed in bulk."""

Watch = Callable[[Connection], AbstractContextManager[object]]
"""It surrounds an edit inside its transaction, and can undo the edit by raising an error."""


def remove_sources(
    engine: Engine, category: str, names: Sequence[str] = (), watch: Watch = nullcontext
) -> int:
    """Remove the named pictures of a category, or all of it, with their tiles. Returns how many."""
    with editing(engine, watch) as connection:
        return connection.execute(sources.delete().where(named_sources(connection, category, names))).rowcount


def remove_where(engine: Engine, chosen: ColumnElement[bool], watch: Watch = nullcontext) -> int:
    with editing(engine, watch) as connection:
        delete = sources.delete().where(chosen, in_corpus(Corpus.OWN, Corpus.UNSORTED))
        return connection.execute(delete).rowcount + delete_study_pictures(connection, chosen)


def relabel(
    connection: Connection, chosen: ColumnElement[bool], name: str, corpus: Corpus = Corpus.OWN
) -> int:
    """Call it within `editing`. Participants learn the labels of study pictures, so those never go live."""
    target = ensure_category(connection, corpus, checked_name(name))
    movable = in_corpus(Corpus.OWN, Corpus.UNSORTED, *([corpus] if corpus is Corpus.STUDY else []))
    moving = chosen & movable & (sources.c.category_id != target)
    _drop_tiles(connection, moving)
    _drop_folders(connection, moving)
    # A source that was shown keeps its decoy, or swaps with it, so that its questions give nothing away.
    decoy = case(
        (sources.c.showings == 0, None),
        (sources.c.decoy_id == target, sources.c.category_id),
        else_=sources.c.decoy_id,
    )
    moved = {"category_id": target, "decoy_id": decoy if corpus is Corpus.OWN else None, "confidence": None}
    return connection.execute(
        sources.update().where(moving).values(moved | {"misses": 0, "set_aside_at": None})
    ).rowcount


def confirm_suggestions(engine: Engine, chosen: ColumnElement[bool]) -> int:
    """Move unsorted pictures into the categories that a model suggested. Those with none stay."""
    with editing(engine) as connection:
        return _move_under_own_names(connection, chosen & sources.c.confidence.is_not(None), Corpus.OWN)


def set_aside_for_studies(engine: Engine, chosen: ColumnElement[bool], watch: Watch = nullcontext) -> int:
    with editing(engine, watch) as connection:
        return _move_under_own_names(connection, chosen & in_corpus(Corpus.OWN), Corpus.STUDY)


def restore_sources(engine: Engine, category: str, names: Sequence[str] = ()) -> int:
    """Put back a category's set-aside pictures, or those named, with no misses. Returns how many."""
    with engine.connect() as connection:
        named = named_sources(connection, category, names, sources.c.set_aside_at.is_not(None))
    return restore_where(engine, named)


def restore_where(engine: Engine, chosen: ColumnElement[bool]) -> int:
    with changing_pool(engine) as connection:
        return connection.execute(sources.update().where(chosen).values(set_aside_at=None, misses=0)).rowcount


def rename_category(engine: Engine, category_id: int, name: str) -> None:
    name = checked_name(name)
    with changing_pool(engine) as connection:
        if find_category(connection, Corpus.OWN, name) not in (None, category_id):
            raise CaptchaError(f"There is a category {name!r} already. Merge into it instead.")
        connection.execute(categories.update().where(_own(category_id)).values(name=name, key=name_key(name)))


def merge_category(engine: Engine, category_id: int, into: int, watch: Watch = nullcontext) -> None:
    """Tiles stay, but for those that the merge leaves with their own category or a look-alike as decoy."""
    with editing(engine, watch) as connection:
        if len(connection.execute(select(categories).where(_own(category_id) | _own(into))).all()) != 2:
            raise CaptchaError("Choose another of your categories to merge into.")
        for column in (sources.c.category_id, sources.c.decoy_id):
            connection.execute(sources.update().where(column == category_id).values({column: into}))
        unmasked = sources.c.decoy_id == sources.c.category_id
        _drop_tiles(connection, unmasked)
        connection.execute(sources.update().where(unmasked).values(decoy_id=None))
        either = look_alikes.c.category_id.in_([category_id, into])
        _store_look_alikes(
            connection, into, set(connection.scalars(select(look_alikes.c.other_id).where(either)))
        )


def mark_look_alikes(
    engine: Engine, category_id: int, others: Collection[int], watch: Watch = nullcontext
) -> None:
    """Categories that people could confuse with this one, and so are never its decoy nor it theirs."""
    with editing(engine, watch) as connection:
        _store_look_alikes(connection, category_id, others)


@contextmanager
def editing(engine: Engine, watch: Watch = nullcontext) -> Iterator[Connection]:
    """A transaction that changes pictures or categories, and then puts their decoys right."""
    with changing_pool(engine) as connection, watch(connection):
        yield connection
        _withdraw_decoys(connection)
        for corpus in (Corpus.OWN, Corpus.STUDY):
            assign_decoys(connection, corpus)


def _move_under_own_names(connection: Connection, chosen: ColumnElement[bool], corpus: Corpus) -> int:
    held = select(categories.c.id, categories.c.name).where(
        categories.c.id.in_(select(sources.c.category_id).where(chosen)), categories.c.key != ""
    )
    return sum(
        relabel(connection, chosen & (sources.c.category_id == category_id), name, corpus)
        for category_id, name in connection.execute(held).all()
    )


def _store_look_alikes(connection: Connection, category_id: int, others: Collection[int]) -> None:
    known = (
        categories.c.id.in_(others) & (categories.c.corpus == Corpus.OWN) & (categories.c.id != category_id)
    )
    involved = (look_alikes.c.category_id == category_id) | (look_alikes.c.other_id == category_id)
    connection.execute(look_alikes.delete().where(involved))
    for other in connection.scalars(select(categories.c.id).where(known)).all():
        connection.execute(look_alikes.insert().values([(category_id, other), (other, category_id)]))


def _withdraw_decoys(connection: Connection) -> None:
    """Free the sources whose decoy is gone or a look-alike. Those that visitors saw keep it, and wait."""
    stocked = select(sources.c.category_id).correlate(None)
    withdrawn = sources.c.decoy_id.is_not(None) & (sources.c.decoy_id.not_in(stocked) | ~has_fair_decoy())
    _drop_tiles(connection, withdrawn)
    connection.execute(sources.update().where(withdrawn, sources.c.showings == 0).values(decoy_id=None))
    awaited = exists().where(sources.c.decoy_id == categories.c.id)
    connection.execute(categories.delete().where(categories.c.id.not_in(stocked), ~awaited))


def _drop_tiles(connection: Connection, chosen: ColumnElement[bool]) -> None:
    connection.execute(tiles.delete().where(tiles.c.source_id.in_(select(sources.c.id).where(chosen))))


def _drop_folders(connection: Connection, chosen: ColumnElement[bool]) -> None:
    """Only an unsorted picture has folders in its name, for a label file to find it by."""
    rows = connection.execute(select(*sources.c["id", "name"]).where(chosen, sources.c.name.contains("/")))
    if names := [{"source": source_id, "file": name.rpartition("/")[2]} for source_id, name in rows]:
        update = sources.update().where(sources.c.id == bindparam("source"))
        connection.execute(update.values(name=bindparam("file")), names)


def _own(category_id: int) -> ColumnElement[bool]:
    return (categories.c.id == category_id) & (categories.c.corpus == Corpus.OWN)
