"""Whether a corpus can fill a grid, and what it lacks."""

import time

from sqlalchemy import BigInteger, ColumnElement, Connection, cast, exists, func, select

from captcha_server.balance import MIN_PAIRS, Direction, askable
from captcha_server.corpus.categories import in_corpus
from captcha_server.corpus.study_pictures import copies_of_study_pictures
from captcha_server.db.schema import Corpus, categories, look_alikes, pool_state, sources, tiles

MAX_REJECTIONS = 3
REST_SECONDS = 24 * 3600
"""How long a source is left alone after that many of its tiles in a row were rejected."""

_NAMED_AT_MOST = 8


def has_tile() -> ColumnElement[bool]:
    return exists().where(tiles.c.source_id == sources.c.id)


def is_given_up() -> ColumnElement[bool]:
    """The condition for a source to have no tile, and to be resting after the active recipe's rejections."""
    by_active = exists().where(pool_state.c.recipe_id == sources.c.rejected_by)
    resting = (sources.c.rejections >= MAX_REJECTIONS) & (sources.c.rejected_at > time.time() - REST_SECONDS)
    return resting & by_active & ~has_tile()


def is_candidate() -> ColumnElement[bool]:
    """The condition for a source to be able to serve, once it has a partner and a tile."""
    return sources.c.set_aside_at.is_(None) & ~is_given_up()


def has_fair_decoy() -> ColumnElement[bool]:
    """The condition for a source to have a decoy that people would not take it for."""
    alike = (look_alikes.c.category_id == sources.c.category_id) & (
        look_alikes.c.other_id == sources.c.decoy_id
    )
    return sources.c.decoy_id.is_not(None) & ~exists().where(alike)


def directions_of(connection: Connection, corpus: Corpus) -> dict[int, Direction]:
    """Each source that has a decoy, in an order that depends only on the pictures."""
    query = select(*sources.c["id", "category_id", "decoy_id"]).where(in_corpus(corpus), has_fair_decoy())
    return {
        key: (category, decoy)
        for key, category, decoy in connection.execute(query.order_by(sources.c.pixel_digest))
    }


def usable_sources(connection: Connection, corpus: Corpus, *conditions: ColumnElement[bool]) -> int:
    """Count the sources that could be in service at once, of those that meet the conditions."""
    rows = connection.execute(
        select(sources.c.category_id, sources.c.decoy_id, func.count())
        .join(categories, categories.c.id == sources.c.category_id)
        .where(categories.c.corpus == corpus, has_fair_decoy(), *conditions)
        .group_by(sources.c.category_id, sources.c.decoy_id)
    )
    return askable({(category, decoy): count for category, decoy, count in rows}).total()


def fingerprint(connection: Connection) -> str:
    """It changes whenever one of the operator's pictures is added, removed or relabelled."""
    labelled = cast(sources.c.id, BigInteger) * sources.c.category_id
    query = (
        select(func.count(), func.sum(sources.c.id), func.sum(labelled))
        .join(categories, categories.c.id == sources.c.category_id)
        .where(categories.c.corpus == Corpus.OWN)
    )
    return " ".join(map(str, connection.execute(query).one()))


def shortage(connection: Connection) -> str | None:
    """What the operator's corpus lacks, where some or all of it cannot serve."""
    held = connection.execute(
        select(categories.c.name, func.count(), func.count().filter(is_candidate()))
        .join(sources, sources.c.category_id == categories.c.id)
        .where(categories.c.corpus == Corpus.OWN)
        .group_by(categories.c.id)
        .order_by(categories.c.key)
    ).all()
    counts, total = {name: candidates for name, _, candidates in held}, sum(row[1] for row in held)
    usable = usable_sources(connection, Corpus.OWN, is_candidate())
    if usable == total:
        return None
    small = [f"{name} needs {MIN_PAIRS - n} more" for name, n in counts.items() if n < MIN_PAIRS]
    lacks = small[:_NAMED_AT_MOST]
    if len(small) > _NAMED_AT_MOST:
        lacks.append(f"{len(small) - _NAMED_AT_MOST} other categories need more too")
    if len(counts) == 1:
        lacks.append("a second category is missing")
    if copies := len(copies_of_study_pictures(connection)):
        lacks.append(f"near-duplicates of study pictures never serve ({copies} here)")
    if failed := total - sum(counts.values()):
        lacks.append(f"{failed} {'was' if failed == 1 else 'were'} rejected or set aside")
    large = [n for n in counts.values() if n >= MIN_PAIRS]
    if len(large) > 1 and sum(large) > usable + copies:
        lacks.append("pictures serve in pairs from two categories, so add new ones to other categories")
    if usable:
        return f"{total - usable} of {total} pictures cannot serve yet: {'; '.join(lacks)}."
    return (
        f"The corpus is too small for a grid, which takes two categories of {MIN_PAIRS} pictures: "
        f"{'; '.join(lacks)}."
    )
