"""The first half of an import, which needs no database: placing files in categories, and decoding them."""

import os
from collections import Counter, deque
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from typing import NamedTuple, Self

from captcha_server.corpus.entries import SUFFIXES, Entry
from captcha_server.corpus.framing import frame_file
from captcha_server.corpus.layout import category_folders
from captcha_server.corpus.names import name_fault, name_key, printable, tidy_name
from captcha_server.corpus.sources import NewSource, digest
from captcha_server.errors import UnusableError

UNSORTED = "\0"
"""In place of a category, for a picture that has none yet. No real name has this character."""

LARGE_IMPORT = 100
"""From this many pictures on, the operator is shown the categories first."""

_THREADS = min(4, os.cpu_count() or 1)
_FILES_AHEAD = 1000
_BYTES_AHEAD = 48 * 2**20


class Placed(NamedTuple):
    """A file and its category, which is None only if the file has a fault."""

    entry: Entry
    category: str | None

    @property
    def path(self) -> str:
        return printable(tidy_name(str(self.entry.path)))

    @property
    def is_picture(self) -> bool:
        """Whether it looks like a usable picture before it is read."""
        return not self.entry.fault and self.entry.path.suffix.lower() in SUFFIXES


class Decoded(NamedTuple):
    file_digest: bytes
    source: NewSource | None
    """None for a file that the corpus has already, which is not decoded again."""


Outcome = Decoded | str
"""A decoded file, or why it is skipped. An exception would keep a half-decoded picture alive."""


def place(
    entries: Sequence[Entry], category: str | None = None, level: int | None = None, loose: str | None = None
) -> list[Placed]:
    """Give each file `category`, or else that of its folder, or else `loose`."""
    folders = category_folders([entry.path for entry in entries if not entry.fault], 0 if category else level)
    placed = []
    for entry in entries:
        if not entry.fault and entry.path not in folders:
            placed.append(Placed(replace(entry, fault="in a folder of annotations"), None))
        elif name := category or folders.get(entry.path) or loose:
            placed.append(Placed(entry, name))
        else:
            placed.append(Placed(replace(entry, fault=entry.fault or "not inside a category folder"), None))
    return placed


def count_categories(files: Iterable[Placed]) -> dict[str, int]:
    """Count the pictures that an import would give each category, going by the files' names."""
    names, counts = dict[str, str](), Counter[str]()
    for name, count in Counter(file.category for file in files if file.is_picture).items():
        if name and name != UNSORTED:
            counts[names.setdefault(name_key(name), printable(tidy_name(name)))] += count
    return {names[key]: counts[names[key]] for key in sorted(names)}


class Decoder:
    """Reads files in order, as archives need, and decodes them on threads, well ahead of their use.

    It starts at once. With `offload`, that function runs each decoding, one at a time.
    """

    def __init__(
        self, files: Sequence[Placed], offload: Callable[[Callable[[], Outcome]], Outcome] | None = None
    ) -> None:
        self.known: Container[bytes] = ()
        """The digests of the files that need no decoding."""
        self._files, self._unread, self._offload = files, iter(files), offload
        self._threads = ThreadPoolExecutor(1 if offload else _THREADS)
        self._pending: deque[tuple[Placed, Future[Outcome] | str, int]] = deque()
        self._bytes_ahead = 0

    def __enter__(self) -> Self:
        self._read_ahead()
        return self

    def __exit__(self, *_: object) -> None:
        self._threads.shutdown(cancel_futures=True)

    def __len__(self) -> int:
        return len(self._files)

    def __iter__(self) -> Iterator[tuple[Placed, Outcome]]:
        while self._pending:
            file, future, size = self._pending.popleft()
            outcome = future if isinstance(future, str) else future.result()
            self._bytes_ahead -= size
            self._read_ahead()
            yield file, outcome

    def _read_ahead(self) -> None:
        while len(self._pending) < _FILES_AHEAD and self._bytes_ahead <= _BYTES_AHEAD:
            if not (file := next(self._unread, None)):
                return
            try:
                data = file.entry.read()
            except UnusableError as error:
                self._pending.append((file, str(error), 0))
                continue
            work = partial(self._decode, file, data)
            future = (
                self._threads.submit(self._offload, work) if self._offload else self._threads.submit(work)
            )
            self._pending.append((file, future, len(data)))
            self._bytes_ahead += len(data)

    def _decode(self, file: Placed, data: bytes) -> Outcome:
        if file.category != UNSORTED and (fault := name_fault(file.category or "")):
            return fault
        key, name = digest(data), file.path if file.category == UNSORTED else file.path.rpartition("/")[2]
        try:
            return Decoded(key, None if key in self.known else NewSource.of(frame_file(data), name, key))
        except UnusableError as error:
            return str(error)
