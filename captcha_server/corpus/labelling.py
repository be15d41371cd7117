"""Giving each label in a label file to the picture that it was written for, and to no other.

Cameras reuse file names, so a name alone never moves a picture that already has a category.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import batched
from typing import Any, NamedTuple

from sqlalchemy import Engine, Row, select

from captcha_server.corpus.categories import category_key, file_key, in_corpus, name_fault
from captcha_server.corpus.editing import editing, relabel
from captcha_server.corpus.importing import NAMESAKES, LooseFile
from captcha_server.corpus.label_files import read_labels
from captcha_server.db.schema import Corpus, categories, sources

_IDS_A_STATEMENT = 10_000
_SKIPS_LISTED = 10_000

Picture = Row[*tuple[Any, ...]]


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


class _Match(NamedTuple):
    """The picture that a name means, or else why it means none."""

    picture: Picture | None = None
    fault: str = ""
    movable: bool = True


def import_labels(engine: Engine, data: bytes, files: Sequence[LooseFile] | None = None) -> LabelReport:
    """Apply a label file. Its names mean the `files` that came with it, or else unsorted pictures."""
    query = (
        select(
            *sources.c["id", "name"],
            NAMESAKES.label("namesakes"),
            categories.c.corpus,
            categories.c.name.label("category"),
        )
        .join(categories, categories.c.id == sources.c.category_id)
        .where(in_corpus(Corpus.OWN, Corpus.UNSORTED))
    )
    with engine.connect() as connection:
        pictures = {picture.id: picture for picture in connection.execute(query)}
    names = _StoredNames(pictures.values()) if files is None else _FileNames(files, pictures)

    report, chosen, disputed = LabelReport(), dict[int, tuple[str, str, _Match]](), set[int]()
    for name, label in read_labels(data, names.knows):
        match = names.match(name)
        if match.picture is None:
            report.skip(name, match.fault)
            continue
        _, earlier_label, _ = chosen.setdefault(match.picture.id, (name, label, match))
        if category_key(earlier_label) != category_key(label):
            disputed.add(match.picture.id)

    moves = defaultdict[str, list[int]](list)
    for source_id, (name, label, match) in chosen.items():
        category = pictures[source_id].category
        if source_id in disputed:
            report.skip(name, "the file gives it different categories")
        elif fault := name_fault(label):
            report.skip(name, fault)
        elif match.movable or category_key(category) == category_key(label):
            moves[label].append(source_id)
            report.labelled += 1
        else:
            report.skip(name, f"no unsorted picture has this name, and the one in {category} may be another")
    with editing(engine) as connection:
        for label, ids in moves.items():
            for batch in batched(ids, _IDS_A_STATEMENT, strict=False):
                relabel(connection, sources.c.id.in_(batch), label)
    return report


class _StoredNames:
    """The names of stored pictures, for a label file that comes without its pictures."""

    def __init__(self, pictures: Iterable[Picture]) -> None:
        self._named = defaultdict[str, list[Picture]](list)
        for picture in pictures:
            self._named[file_key(picture.name)].append(picture)

    def knows(self, name: str) -> bool:
        return file_key(name) in self._named

    def match(self, name: str) -> _Match:
        named = self._named.get(file_key(name), [])
        unsorted = [picture for picture in named if picture.corpus == Corpus.UNSORTED]
        if len(found := unsorted or named) != 1:
            return _Match(fault=f"{len(found) or 'no'} pictures have this name")
        if unsorted and unsorted[0].namesakes:
            return _Match(fault="an import had another file of this name, which the label may be for")
        return _Match(found[0], movable=bool(unsorted))


class _FileNames:
    """The names of the files that were imported with a label file. Each leads to a picture by its content."""

    def __init__(self, files: Sequence[LooseFile], pictures: Mapping[int, Picture]) -> None:
        self._pictures = pictures
        self._folders = {_folder_key(file.path) for file in files} - {""}
        self._named = defaultdict[str, list[LooseFile]](list)
        for file in files:
            self._named[file_key(file.path)].append(file)

    def knows(self, name: str) -> bool:
        return file_key(name) in self._named

    def match(self, name: str) -> _Match:
        files = self._named.get(file_key(name), [])
        if files and (folder := _folder_key(name)) in self._folders:
            files = [file for file in files if _folder_key(file.path) == folder]
        if len(ids := {file.source_id for file in files}) != 1:
            return _Match(fault=f"{len(files) or 'no'} files of this import have this name")
        if (source_id := ids.pop()) is None:
            return _Match(fault="its file was skipped")
        if source_id not in self._pictures:
            return _Match(fault="its picture was set aside for studies or removed")
        return _Match(self._pictures[source_id])


def _folder_key(path: str) -> str:
    return file_key(path.replace("\\", "/").rpartition("/")[0])
