"""Giving each label in a label file to the picture that it was written for, and to no other.

Cameras reuse file names, so a name alone never moves a picture that already has a category.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import batched, islice
from typing import NamedTuple
from urllib.parse import unquote

from sqlalchemy import Connection, Engine, bindparam, exists, select

from captcha_server.corpus.categories import in_corpus
from captcha_server.corpus.editing import Watch, editing, relabel
from captcha_server.corpus.entries import SUFFIXES
from captcha_server.corpus.label_files import Labels, read_labels
from captcha_server.corpus.names import name_fault, name_key
from captcha_server.db.schema import Corpus, categories, sources

_SHARED_PARTS = sources.c.misses
"""For an unsorted picture, how many parts at the end of its path another file of an import had too.

No visitor can miss an unsorted picture, and labelling it sets the count back to zero.
"""

_IDS_A_STATEMENT = 10_000
_SKIPS_LISTED = 10_000
_MOST_PARTS = 12

_Parts = tuple[str, ...]
"""The keys of a path's file name and folders, from the file name outwards."""


class LooseFile(NamedTuple):
    """A file that came without a category, and the source that holds its picture, unless it was skipped."""

    path: str
    source_id: int | None = None
    shared_parts: int = 0


@dataclass
class LabelReport:
    labelled: int = 0
    skipped_count: int = 0
    skipped: list[tuple[str, str]] = field(default_factory=list)
    """The first skipped names, each with the reason."""

    def skip(self, name: str, reason: str) -> None:
        self.skipped_count += 1
        if len(self.skipped) < _SKIPS_LISTED:
            self.skipped.append((name, reason))


class FileIndex:
    """Files by the ends of their paths, under every name that a label file may give them."""

    def __init__(self, files: Iterable[LooseFile]) -> None:
        self._ending = defaultdict[_Parts, dict[int | None, LooseFile]](dict)
        self._folders = set[str]()
        for file in files:
            name, *folders = _parts(file.path)
            self._folders.update(folders)
            stem, dot, extension = name.rpartition(".")
            for alias in {name, _as_uploaded(name), *([stem] if dot + extension in SUFFIXES else [])}:
                for depth in range(len(folders) + 1):
                    self._ending[alias, *folders[:depth]].setdefault(file.source_id, file)

    def knows(self, name: str) -> bool:
        return any(parts[:1] in self._ending for parts in _readings(name))

    def find(self, name: str) -> tuple[list[LooseFile], int]:
        """Find up to two pictures whose paths end most like `name`, and how many parts of it they share."""
        for parts in _readings(name):
            if shared := self.shared_parts(parts):
                if shared < len(parts) and parts[shared] in self._folders:
                    return [], shared  # It means a folder that is here, and has no such file.
                return list(islice(self._ending[parts[:shared]].values(), 2)), shared
        return [], 0

    def shared_parts(self, parts: _Parts, but: int | None = 0) -> int:
        """Count the most parts that a file shares with these, leaving out the picture `but`."""
        ends = ((depth, self._ending.get(parts[:depth], {})) for depth in range(len(parts), 0, -1))
        return next((depth for depth, files in ends if len(files) > (but in files)), 0)


def mark_namesakes(engine: Engine, files: Sequence[LooseFile]) -> None:
    """Mark each unsorted picture whose name another of these files has, since a label could mean either."""
    if not files:
        return
    index = FileIndex(files)
    with engine.connect() as connection:
        unsorted = _stored_files(connection, Corpus.UNSORTED)
    marks = [
        {"source": file.source_id, "parts": shared}
        for file in unsorted
        if (shared := index.shared_parts(_parts(file.path), but=file.source_id)) > file.shared_parts
    ]
    if marks:
        still_unsorted = exists().where(
            categories.c.id == sources.c.category_id, categories.c.corpus == Corpus.UNSORTED
        )
        update = sources.update().where(sources.c.id == bindparam("source"), still_unsorted)
        with engine.begin() as connection:
            connection.execute(update.values({_SHARED_PARTS: bindparam("parts")}), marks)


def import_labels(
    engine: Engine, data: bytes, encoding: str | None = None, column: str | None = None
) -> LabelReport:
    """Apply a label file that comes without its pictures. Its names mean unsorted pictures."""
    with engine.connect() as connection:
        unsorted, own = (FileIndex(_stored_files(connection, each)) for each in (Corpus.UNSORTED, Corpus.OWN))
    labels = read_labels(data, lambda name: unsorted.knows(name) or own.knows(name), encoding, column)
    return _apply(engine, labels, unsorted, own, "pictures")


def label_imported(engine: Engine, labels: Labels, files: Sequence[LooseFile], watch: Watch) -> LabelReport:
    """Apply labels to the files that were imported with them. Each leads to a picture by its content."""
    return _apply(engine, labels, FileIndex(files), FileIndex([]), "files of this import", watch)


def _apply(
    engine: Engine,
    labels: Labels,
    movable: FileIndex,
    fixed: FileIndex,
    noun: str,
    watch: Watch = nullcontext,
) -> LabelReport:
    query = select(sources.c.id, categories.c.name).join(categories, categories.c.id == sources.c.category_id)
    with engine.connect() as connection:
        present = dict(connection.execute(query.where(in_corpus(Corpus.OWN, Corpus.UNSORTED))).all())
    report, chosen, disputed = LabelReport(), dict[int, tuple[str, str]](), set[int]()
    for name, given in labels:
        may_move = movable.knows(name)
        files, shared = (movable if may_move else fixed).find(name)
        source_id = files[0].source_id if files else None
        if len(files) != 1:
            report.skip(name, f"{'several' if files else 'no'} {noun} have this name")
        elif source_id is None:
            report.skip(name, "its file was skipped")
        elif source_id not in present:
            report.skip(name, "its picture was set aside for studies or removed")
        elif may_move and shared <= files[0].shared_parts:
            report.skip(name, "an import had another file of this name, which the label may be for")
        elif not may_move and [name_key(label) for label in given] != [name_key(present[source_id])]:
            report.skip(
                name, f"no unsorted picture has this name, and the one in {present[source_id]} may be another"
            )
        else:
            for label in given or [""]:
                if name_key(chosen.setdefault(source_id, (name, label))[1]) != name_key(label):
                    disputed.add(source_id)

    moves = defaultdict[str, list[int]](list)
    for source_id, (name, label) in chosen.items():
        if source_id in disputed:
            report.skip(name, "the file gives it different categories")
        elif fault := (name_fault(label) if label else "the file gives it no category"):
            report.skip(name, fault)
        else:
            moves[label].append(source_id)
            report.labelled += 1
    with editing(engine, watch) as connection:
        for label, ids in moves.items():
            for batch in batched(ids, _IDS_A_STATEMENT, strict=False):
                relabel(connection, sources.c.id.in_(batch), label)
    return report


def _stored_files(connection: Connection, corpus: Corpus) -> list[LooseFile]:
    rows = connection.execute(select(sources.c.name, sources.c.id, _SHARED_PARTS).where(in_corpus(corpus)))
    return [LooseFile(*row) for row in rows]


def _parts(path: str) -> _Parts:
    names = reversed(path.replace("\\", "/").rsplit("/", _MOST_PARTS)[-_MOST_PARTS:])
    return tuple(name_key(name) for name in names if name not in ("", ".")) or ("",)


@lru_cache(maxsize=16)
def _readings(name: str) -> tuple[_Parts, ...]:
    """List the paths that a label file may mean by a name, the most literal first."""
    return tuple(map(_parts, _spellings(name)))


def _spellings(name: str) -> Iterator[str]:
    yield name
    if "%" in name or "?" in name:  # An address. Label Studio puts the path of a local file after "?d=".
        yield (name := unquote(name.rpartition("?d=")[2].partition("?")[0]))
    # Label Studio puts a hash before the name of an upload. Its early releases put one after it.
    uploaded = re.fullmatch(r"(?:.*/)?upload/(?:\d+/)?([^/]+)", name)
    file = uploaded[1] if uploaded else name.rpartition("/")[2]
    if re.match(r"[0-9a-f]{8}-", file) and (uploaded or not file[:8].isdecimal()):
        yield file[9:]
    elif uploaded:
        yield re.sub(r"_[A-Za-z0-9]{7}(?=\.\w+$)", "", file)


def _as_uploaded(name: str) -> str:
    """Change a file name as Django does when Label Studio stores an upload."""
    return re.sub(r"[^-\w.]", "", name.replace(" ", "_"))
