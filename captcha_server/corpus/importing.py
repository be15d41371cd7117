"""Adding a folder or an archive of CATEGORY/pictures to the operator's corpus."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

from sqlalchemy import Connection, Engine, bindparam, select

from captcha_server.corpus.categories import category_key, ensure_category, name_fault, tidy_name
from captcha_server.corpus.decoys import assign_decoys
from captcha_server.corpus.entries import Entry, open_entries
from captcha_server.corpus.framing import frame_file
from captcha_server.corpus.layout import category_folders
from captcha_server.corpus.sources import NewSource, digest, store_source
from captcha_server.db import changing_pool
from captcha_server.db.schema import Corpus, categories, sources
from captcha_server.errors import CaptchaError, UnusableError

_THREADS = min(4, os.cpu_count() or 1)  # Each may hold a picture of several hundred megabytes.
_SOURCES_A_COMMIT = 100


@dataclass
class ImportReport:
    added: int = 0
    already_present: int = 0
    skipped: list[tuple[str, str]] = field(default_factory=list)
    """Each skipped entry's path, and why."""

    def skip(self, entry: Entry, reason: str) -> None:
        self.skipped.append((_printable(str(entry.path)), reason))


@dataclass(frozen=True)
class _Decoded:
    entry: Entry
    category: str
    source: NewSource


def import_corpus(
    engine: Engine,
    path: Path,
    category: str | None = None,
    progress: Callable[[Sequence[Entry]], Iterable[Entry]] = iter,
) -> ImportReport:
    """Import what is usable and report the rest. With `category`, every picture goes there."""
    report = ImportReport()
    with open_entries(path) as entries:
        folders = category_folders([entry.path for entry in entries if not entry.fault])
        if category is None and folders and not any(folders.values()):
            raise CaptchaError(f"{path} has no category folders. Use CATEGORY/picture, or give --category.")
        labelled = ((entry, category or folders.get(entry.path)) for entry in progress(entries))
        decoded = _decode_all(labelled, report)
        try:
            while chunk := list(islice(decoded, _SOURCES_A_COMMIT)):
                with changing_pool(engine) as connection:
                    for picture in chunk:
                        _store(connection, picture, report)
        finally:
            with changing_pool(engine) as connection:
                assign_decoys(connection, Corpus.OWN)
    return report


def _decode_all(labelled: Iterable[tuple[Entry, str | None]], report: ImportReport) -> Iterator[_Decoded]:
    """Read in order, as archives need, and decode on several threads, a few files ahead."""
    pending: deque[tuple[Entry, Future[_Decoded]]] = deque()

    def finish(keep: int) -> Iterator[_Decoded]:
        while len(pending) > keep:
            entry, future = pending.popleft()
            try:
                yield future.result()
            except UnusableError as error:
                report.skip(entry, str(error))

    with ThreadPoolExecutor(_THREADS) as threads:
        for entry, category in labelled:
            try:
                pending.append((entry, threads.submit(_decode, entry, category, entry.read())))
            except UnusableError as error:
                report.skip(entry, str(error))
            yield from finish(keep=2 * _THREADS)
        yield from finish(keep=0)


def _decode(entry: Entry, category: str | None, data: bytes) -> _Decoded:
    if category is None:
        raise UnusableError("not inside a category folder")
    if fault := name_fault(category):
        raise UnusableError(fault)
    source = NewSource.of(frame_file(data), _printable(tidy_name(entry.path.name)), digest(data))
    return _Decoded(entry, category, source)


_TWIN = (
    select(categories.c.key, categories.c.name)
    .join(sources, sources.c.category_id == categories.c.id)
    .where((sources.c.file_digest == bindparam("file")) | (sources.c.pixel_digest == bindparam("pixels")))
)


def _store(connection: Connection, picture: _Decoded, report: ImportReport) -> None:
    source = picture.source
    twin = connection.execute(_TWIN, {"file": source.file_digest, "pixels": source.pixel_digest}).first()
    if twin is None:
        store_source(connection, ensure_category(connection, Corpus.OWN, picture.category), source)
        report.added += 1
    elif twin.key == category_key(picture.category):
        report.already_present += 1
    else:
        report.skip(picture.entry, f"already in the category {twin.name}")


def _printable(name: str) -> str:
    """A file name that can be stored, and cannot steer the terminal that shows it."""
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in name)
