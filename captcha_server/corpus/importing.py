"""The second half of an import: storing decoded pictures, and giving them decoys."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cache, partial
from itertools import batched
from pathlib import Path
from typing import NamedTuple

from sqlalchemy import Connection, Engine, bindparam, select

from captcha_server.corpus.categories import DELETED_FROM_STUDIES, ensure_category, in_corpus
from captcha_server.corpus.decoys import assign_decoys
from captcha_server.corpus.duplicates import find_twins
from captcha_server.corpus.editing import relabel
from captcha_server.corpus.entries import open_entries
from captcha_server.corpus.labelling import LooseFile, mark_namesakes
from captcha_server.corpus.names import name_key
from captcha_server.corpus.reading import UNSORTED, Decoded, Decoder, Outcome, Placed, place
from captcha_server.corpus.sources import store_source
from captcha_server.db import changing_pool
from captcha_server.db.prepared import Prepared
from captcha_server.db.schema import Corpus, categories, sources

_SOURCES_A_COMMIT = 100
_SKIPS_NAMED_A_FOLDER = 10


@dataclass
class ImportReport:
    added: int = 0
    already_present: int = 0
    skipped: list[tuple[str, str]] = field(default_factory=list)
    """Each skipped file's path, and why."""
    loose: list[LooseFile] = field(default_factory=list)

    def skip(self, file: Placed, reason: str) -> None:
        self.skipped.append((file.path, reason))
        self.note(file, None)

    def note(self, file: Placed, source_id: int | None) -> None:
        if file.category == UNSORTED:
            self.loose.append(LooseFile(file.path, source_id))

    def skips_in_brief(self) -> list[tuple[str, str]]:
        """List the skipped files, with one line for the many that a folder lost for one reason."""
        groups = defaultdict[tuple[str, str], list[str]](list)
        for path, reason in self.skipped:
            groups[path.rpartition("/")[0], reason].append(path)
        lines = []
        for (folder, reason), paths in groups.items():
            many = (
                f"{len(paths):,} files in {folder or 'the top folder'}, such as {paths[0].rpartition('/')[2]}"
            )
            lines += [(name, reason) for name in (paths if len(paths) <= _SKIPS_NAMED_A_FOLDER else [many])]
        return lines


def import_corpus(engine: Engine, path: Path, category: str | None = None) -> ImportReport:
    """Import a folder or an archive, with no questions asked. With `category`, every picture goes there."""
    with open_entries(path) as entries, Decoder(place(entries, category)) as decoder:
        return store_decoded(engine, decoder)


def store_decoded(
    engine: Engine,
    decoder: Decoder,
    progress: Callable[[Decoder], Iterable[tuple[Placed, Outcome]]] = iter,
    *,
    more_to_come: bool = False,
) -> ImportReport:
    """Store what is usable and report the rest. With `more_to_come`, the pictures get no decoys yet."""
    report = ImportReport()
    with engine.connect() as connection:
        stored = select(sources.c.file_digest).where(~in_corpus(DELETED_FROM_STUDIES))
        decoder.known = set(connection.scalars(stored))
    try:
        for batch in batched(progress(decoder), _SOURCES_A_COMMIT, strict=False):
            with changing_pool(engine) as connection:
                category_id = cache(partial(ensure_category, connection))
                for file, outcome in batch:
                    if isinstance(outcome, str):
                        report.skip(file, outcome)
                    else:
                        _store(connection, file, outcome, category_id, report)
        mark_namesakes(engine, report.loose)
    finally:
        if not more_to_come:
            settle(engine)
    return report


def settle(engine: Engine) -> None:
    """Give new pictures their decoys, and compare them with the others."""
    with changing_pool(engine) as connection:
        for corpus in (Corpus.OWN, Corpus.STUDY):
            assign_decoys(connection, corpus)
    find_twins(engine)


class _Stored(NamedTuple):
    """A source with the same file or the same pixels as a new one, and its category."""

    key: str
    name: str
    corpus: str
    id: int


_SAME_PICTURE = Prepared(
    lambda _: (
        select(categories.c.key, categories.c.name, categories.c.corpus, sources.c.id)
        .join(sources, sources.c.category_id == categories.c.id)
        .where((sources.c.file_digest == bindparam("file")) | (sources.c.pixel_digest == bindparam("pixels")))
    )
)


def _store(
    connection: Connection,
    file: Placed,
    decoded: Decoded,
    category_id: Callable[[Corpus, str], int],
    report: ImportReport,
) -> None:
    source, category = decoded.source, file.category or UNSORTED
    rows = _SAME_PICTURE.rows(
        connection, {"file": decoded.file_digest, "pixels": source and source.pixel_digest}
    )
    same = _Stored(*rows[0]) if rows else None
    home = (Corpus.UNSORTED, "") if category == UNSORTED else (Corpus.OWN, category)
    if same is None and source:
        report.note(file, store_source(connection, category_id(*home), source))
        report.added += 1
    elif same is None:
        report.skip(file, "removed from the corpus during this import")
    elif same.corpus == DELETED_FROM_STUDIES:
        if source and category != UNSORTED:
            connection.execute(sources.delete().where(sources.c.id == same.id))
            store_source(connection, category_id(Corpus.STUDY, category), source)
        report.skip(file, "set aside for studies")
    elif category == UNSORTED or (same.corpus, same.key) == (Corpus.OWN, name_key(category)):
        report.note(file, same.id)
        report.already_present += 1
    elif same.corpus == Corpus.UNSORTED:
        report.added += relabel(connection, sources.c.id == same.id, category)
    elif same.corpus == Corpus.STUDY:
        report.skip(file, "set aside for studies")
    else:
        report.skip(file, f"already in the category {same.name}")
