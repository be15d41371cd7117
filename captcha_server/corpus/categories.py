"""Finding categories and their pictures, and naming categories in visitors' languages."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence

from sqlalchemy import ColumnElement, Connection, Engine, and_, func, select

from captcha_server.corpus.names import name_fault, name_key, tidy_name
from captcha_server.db import changing_pool
from captcha_server.db.schema import Corpus, categories, sources
from captcha_server.errors import CaptchaError

DELETED_FROM_STUDIES = "deleted from studies"
"""In place of a corpus, for the records of deleted study pictures. They have no name and no picture."""


def in_corpus(*corpora: str) -> ColumnElement[bool]:
    """The condition for a source to be in one of these."""
    return sources.c.category_id.in_(
        select(categories.c.id).where(categories.c.corpus.in_(corpora)).correlate(None)
    )


def find_category(connection: Connection, corpus: str, name: str) -> int | None:
    matches = (categories.c.corpus == corpus) & (categories.c.key == name_key(name))
    category: int | None = connection.scalar(select(categories.c.id).where(matches))
    return category


def ensure_category(connection: Connection, corpus: str, name: str) -> int:
    insert = categories.insert().values(corpus=corpus, key=name_key(name), name=tidy_name(name))
    return find_category(connection, corpus, name) or int(
        connection.execute(insert.returning(categories.c.id)).scalar_one()
    )


def own_category(connection: Connection, name: str) -> int:
    category = None if name_fault(name) else find_category(connection, Corpus.OWN, name)
    if category is None:
        raise CaptchaError(f"The corpus has no category {name!r}. `corpus list` shows those it has.")
    return category


def count_sources(connection: Connection, corpus: Corpus) -> dict[str, int]:
    query = (
        select(categories.c.name, func.count())
        .join(sources, sources.c.category_id == categories.c.id)
        .where(categories.c.corpus == corpus)
        .group_by(categories.c.id)
        .order_by(categories.c.key)
    )
    return dict(connection.execute(query).all())


def source_names(connection: Connection, category: str) -> Sequence[str]:
    in_category = sources.c.category_id == own_category(connection, category)
    return connection.scalars(select(sources.c.name).where(in_category).order_by(sources.c.name)).all()


def named_sources(
    connection: Connection, category: str, names: Sequence[str], *conditions: ColumnElement[bool]
) -> ColumnElement[bool]:
    """Build the condition for these pictures of a category or, with no names, for all of it.

    Only pictures that meet `conditions` count, and a name that several of them share is refused.
    """
    eligible = and_(sources.c.category_id == own_category(connection, category), *conditions)
    if not (wanted := {tidy_name(name) for name in names}):
        return eligible
    if unknown := wanted.difference(source_names(connection, category)):
        raise CaptchaError(f"The category {category!r} has no picture {min(unknown)!r}.")
    named = eligible & sources.c.name.in_(wanted)
    for name, count in Counter(connection.scalars(select(sources.c.name).where(named))).items():
        if count > 1:
            raise CaptchaError(
                f"The category {category!r} has {count} pictures named {name!r}. Choose in the dashboard."
            )
    return named


def translate_category(
    engine: Engine, category: str, names: Mapping[str, str], *, replace: bool = False
) -> dict[str, str]:
    """Add names by language tag, or remove those given as empty. Returns all that the category now has."""
    changes = {_tag(language): tidy_name(name) for language, name in names.items()}
    for language, name in changes.items():
        if name and (fault := name_fault(name)):
            raise CaptchaError(f"The name for {language} is not valid: {fault}.")
    with changing_pool(engine) as connection:
        this = categories.c.id == own_category(connection, category)
        merged = (
            changes
            if replace
            else connection.execute(select(categories.c.translations).where(this)).scalar_one() | changes
        )
        kept = {language: name for language, name in sorted(merged.items()) if name}
        connection.execute(categories.update().where(this).values(translations=kept))
    return kept


def _tag(language: str) -> str:
    tag = language.strip().lower().replace("_", "-")
    if not re.fullmatch(r"[a-z]{2,3}(-[a-z0-9]{2,8})?", tag):
        raise CaptchaError(f"{language!r} is not a language tag such as de or pt-BR.")
    return tag
