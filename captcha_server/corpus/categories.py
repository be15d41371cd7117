"""Category names, and what each category holds."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence

from sqlalchemy import ColumnElement, Connection, and_, func, select

from captcha_server.db.schema import Corpus, categories, sources
from captcha_server.errors import CaptchaError

MAX_NAME_LENGTH = 80
DELETED_FROM_STUDIES = "deleted from studies"
"""In place of a corpus, for the records of deleted study pictures. They have no name and no picture."""

_MOST_NAMES = 1000


def tidy_name(name: str) -> str:
    return " ".join(unicodedata.normalize("NFC", name).split())


def category_key(name: str) -> str:
    """The same for names that differ only in case, spacing or Unicode form."""
    return tidy_name(unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", name).casefold()))


def file_key(path: str) -> str:
    """Reduce a path to its file name, in a form that ignores case, spacing and Unicode form."""
    return category_key(path.replace("\\", "/").rpartition("/")[2])


def name_fault(name: str) -> str | None:
    """Why visitors could not be shown this category name."""
    if not 0 < len(tidy_name(name)) <= MAX_NAME_LENGTH:
        return f"a category name needs 1 to {MAX_NAME_LENGTH} characters"
    if any(unicodedata.category(character) in ("Cc", "Cs") for character in tidy_name(name)):
        return "the category name has control characters or is not UTF-8"
    return None


def checked_name(name: str) -> str:
    if fault := name_fault(name):
        raise CaptchaError(f"{fault.capitalize()}.")
    return tidy_name(name)


def checked_names(text: str) -> list[str]:
    """Two or more, with commas or lines between them."""
    names = {category_key(name): checked_name(name) for name in re.split(r"[,\r\n]", text) if name.strip()}
    if not 2 <= len(names) <= _MOST_NAMES:
        raise CaptchaError(f"Give 2 to {_MOST_NAMES:,} categories, with commas between them.")
    return list(names.values())


def in_corpus(*corpora: str) -> ColumnElement[bool]:
    """The condition for a source to be in one of these."""
    return sources.c.category_id.in_(
        select(categories.c.id).where(categories.c.corpus.in_(corpora)).correlate(None)
    )


def find_category(connection: Connection, corpus: str, name: str) -> int | None:
    matches = (categories.c.corpus == corpus) & (categories.c.key == category_key(name))
    category: int | None = connection.scalar(select(categories.c.id).where(matches))
    return category


def ensure_category(connection: Connection, corpus: str, name: str) -> int:
    insert = categories.insert().values(corpus=corpus, key=category_key(name), name=tidy_name(name))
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
