"""Adding a folder or an archive of CATEGORY/pictures to the operator's corpus."""

import os
from collections import defaultdict, deque
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cache, partial
from itertools import batched, islice
from pathlib import Path
from typing import NamedTuple

from sqlalchemy import Connection, Engine, bindparam, select

from captcha_server.corpus.categories import (
    DELETED_FROM_STUDIES,
    category_key,
    ensure_category,
    file_key,
    in_corpus,
    name_fault,
    tidy_name,
)
from captcha_server.corpus.decoys import assign_decoys
from captcha_server.corpus.duplicates import find_twins
from captcha_server.corpus.editing import relabel
from captcha_server.corpus.entries import Entry, open_entries
from captcha_server.corpus.framing import frame_file
from captcha_server.corpus.layout import category_folders
from captcha_server.corpus.sources import NewSource, digest, store_source
from captcha_server.db import changing_pool
from captcha_server.db.prepared import Prepared
from captcha_server.db.schema import Corpus, categories, sources
from captcha_server.errors import CaptchaError, UnusableError

UNSORTED = "\0"
"""In place of a category, for a picture that has none yet. No real name has this character."""

NAMESAKES = sources.c.misses
"""For an unsorted picture, how many imports had a different file of its name.

No visitor can miss an unsorted picture, and labelling it sets the count back to zero.
"""

_THREADS = min(4, os.cpu_count() or 1)
_SOURCES_A_COMMIT = 100
_BYTES_AHEAD = 48 * 2**20


class LooseFile(NamedTuple):
    """A file that came without a category, and the source that holds its picture, unless it was skipped."""

    path: str
    source_id: int | None


@dataclass
class ImportReport:
    added: int = 0
    already_present: int = 0
    skipped: list[tuple[str, str]] = field(default_factory=list)
    """Each skipped entry's path, and why."""
    loose: list[LooseFile] = field(default_factory=list)

    def skip(self, entry: Entry, category: str | None, reason: str) -> None:
        self.skipped.append((_printable(str(entry.path)), reason))
        self.note(entry, category, None)

    def note(self, entry: Entry, category: str | None, source_id: int | None) -> None:
        if category == UNSORTED:
            self.loose.append(LooseFile(_printable(tidy_name(str(entry.path))), source_id))


@dataclass(frozen=True)
class _Decoded:
    entry: Entry
    category: str
    file_digest: bytes
    source: NewSource | None
    """None for a file that the corpus has already, which is not decoded again."""


def import_corpus(
    engine: Engine,
    path: Path,
    category: str | None = None,
    progress: Callable[[Sequence[Entry]], Iterable[Entry]] = iter,
    *,
    loose_to_unsorted: bool = False,
) -> ImportReport:
    """Import what is usable and report the rest. With `category`, every picture goes there."""
    with open_entries(path) as entries:
        folders = category_folders([entry.path for entry in entries if not entry.fault])
        if category is None and folders and not any(folders.values()) and not loose_to_unsorted:
            raise CaptchaError(
                f"{path} has no category folders. Use CATEGORY/picture, --category or `corpus suggest`."
            )
        loose = UNSORTED if loose_to_unsorted else None
        labelled = ((entry, category or folders.get(entry.path) or loose) for entry in progress(entries))
        try:
            return import_entries(engine, labelled)
        finally:
            settle(engine)


def import_entries(engine: Engine, labelled: Iterable[tuple[Entry, str | None]]) -> ImportReport:
    """They cannot serve until `settle` has run."""
    report = ImportReport()
    with engine.connect() as connection:
        known = set(connection.scalars(select(sources.c.file_digest).where(~in_corpus(DELETED_FROM_STUDIES))))
    decoded = _decode_all(labelled, known, report)
    while chunk := list(islice(decoded, _SOURCES_A_COMMIT)):
        with changing_pool(engine) as connection:
            category_id = cache(partial(ensure_category, connection))
            for picture in chunk:
                _store(connection, picture, category_id, report)
    _count_namesakes(engine, report.loose)
    return report


def settle(engine: Engine) -> None:
    with changing_pool(engine) as connection:
        for corpus in (Corpus.OWN, Corpus.STUDY):
            assign_decoys(connection, corpus)
    find_twins(engine)


def _count_namesakes(engine: Engine, files: Sequence[LooseFile]) -> None:
    """Mark each unsorted picture whose name another of these files has, since a label could mean either."""
    if not files:
        return
    meanings = defaultdict[str, set[int | None]](set)
    for file in files:
        meanings[file_key(file.path)].add(file.source_id)
    with engine.connect() as connection:
        unsorted = connection.execute(select(*sources.c["id", "name"]).where(in_corpus(Corpus.UNSORTED)))
        shared = [row.id for row in unsorted if meanings[file_key(row.name)] - {row.id}]
    update = sources.update().where(in_corpus(Corpus.UNSORTED)).values({NAMESAKES: NAMESAKES + 1})
    for batch in batched(shared, _SOURCES_A_COMMIT, strict=False):
        with engine.begin() as connection:
            connection.execute(update.where(sources.c.id.in_(batch)))


def _decode_all(
    labelled: Iterable[tuple[Entry, str | None]], known: Container[bytes], report: ImportReport
) -> Iterator[_Decoded]:
    """Read in order, as archives need, and decode on threads, far enough ahead to outlast a commit."""
    pending: deque[tuple[Entry, str | None, Future[_Decoded | str], int]] = deque()
    bytes_ahead = 0

    def finish(keep: int) -> Iterator[_Decoded]:
        nonlocal bytes_ahead
        while len(pending) > keep or bytes_ahead > _BYTES_AHEAD:
            entry, category, future, size = pending.popleft()
            bytes_ahead -= size
            if isinstance(outcome := future.result(), str):
                report.skip(entry, category, outcome)
            else:
                yield outcome

    with ThreadPoolExecutor(_THREADS) as threads:
        for entry, category in labelled:
            try:
                data = entry.read()
            except UnusableError as error:
                report.skip(entry, category, str(error))
                continue
            pending.append(
                (entry, category, threads.submit(_decode, entry, category, data, known), len(data))
            )
            bytes_ahead += len(data)
            yield from finish(keep=_SOURCES_A_COMMIT)
        yield from finish(keep=0)


def _decode(entry: Entry, category: str | None, data: bytes, known: Container[bytes]) -> _Decoded | str:
    """Or else why not. An exception would keep a half-decoded picture alive while it waited its turn."""
    if category is None:
        return "not inside a category folder"
    if category != UNSORTED and (fault := name_fault(category)):
        return fault
    key, name = digest(data), _printable(tidy_name(entry.path.name))
    try:
        source = None if key in known else NewSource.of(frame_file(data), name, key)
    except UnusableError as error:
        return str(error)
    return _Decoded(entry, category, key, source)


class _Twin(NamedTuple):
    key: str
    name: str
    corpus: str
    id: int


_TWIN = Prepared(
    lambda _: (
        select(categories.c.key, categories.c.name, categories.c.corpus, sources.c.id)
        .join(sources, sources.c.category_id == categories.c.id)
        .where((sources.c.file_digest == bindparam("file")) | (sources.c.pixel_digest == bindparam("pixels")))
    )
)


def _store(
    connection: Connection, picture: _Decoded, category_id: Callable[[Corpus, str], int], report: ImportReport
) -> None:
    source = picture.source
    twins = _TWIN.rows(connection, {"file": picture.file_digest, "pixels": source and source.pixel_digest})
    twin = _Twin(*twins[0]) if twins else None
    home = (Corpus.UNSORTED, "") if picture.category == UNSORTED else (Corpus.OWN, picture.category)
    if twin is None and source:
        report.note(picture.entry, picture.category, store_source(connection, category_id(*home), source))
        report.added += 1
    elif twin is None:
        report.skip(picture.entry, picture.category, "removed from the corpus during this import")
    elif twin.corpus == DELETED_FROM_STUDIES:
        if source and picture.category != UNSORTED:
            connection.execute(sources.delete().where(sources.c.id == twin.id))
            store_source(connection, category_id(Corpus.STUDY, picture.category), source)
        report.skip(picture.entry, picture.category, "set aside for studies")
    elif picture.category == UNSORTED or (twin.corpus, twin.key) == (
        Corpus.OWN,
        category_key(picture.category),
    ):
        report.note(picture.entry, picture.category, twin.id)
        report.already_present += 1
    elif twin.corpus == Corpus.UNSORTED:
        report.added += relabel(connection, sources.c.id == twin.id, picture.category)
    elif twin.corpus == Corpus.STUDY:
        report.skip(picture.entry, picture.category, "set aside for studies")
    else:
        report.skip(picture.entry, picture.category, f"already in the category {twin.name}")


def _printable(name: str) -> str:
    """A file name that can be stored, and cannot steer the terminal that shows it."""
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in name)
