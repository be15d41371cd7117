"""Labelling pictures from a CSV file that has a column of file names and a column of categories."""

import csv
import io
from collections import Counter, defaultdict
from collections.abc import Container
from dataclasses import dataclass, field
from pathlib import PureWindowsPath

from charset_normalizer import from_bytes
from sqlalchemy import Engine, select

from captcha_server.corpus.categories import category_key, in_corpus, name_fault
from captcha_server.corpus.editing import editing, relabel
from captcha_server.db.schema import Corpus, sources
from captcha_server.errors import CaptchaError

MAX_BYTES = 16 * 2**20
_HEADINGS = {"category", "label", "class", "category name", "class name"}
_IDS_A_STATEMENT = 10_000

Rows = list[list[str]]


@dataclass
class LabelReport:
    labelled: int = 0
    skipped: list[tuple[str, str]] = field(default_factory=list)


def import_labels(engine: Engine, data: bytes) -> LabelReport:
    """A name means an unsorted picture if there is one of that name, or else one already in a category."""
    named: dict[str, list[int]] = {}
    with engine.connect() as connection:
        for corpus in (Corpus.OWN, Corpus.UNSORTED):
            found = defaultdict(list)
            for source_id, name in connection.execute(
                select(sources.c.id, sources.c.name).where(in_corpus(corpus))
            ):
                found[category_key(name)].append(source_id)
            named |= found
    labels, report, moves = _read(data, named), LabelReport(), defaultdict[str, list[int]](list)
    given = defaultdict(set)
    for name, label in labels:
        given[_file_key(name)].add(category_key(label))
    for name, label in {_file_key(name): (name, label) for name, label in labels}.values():
        ids = named.get(_file_key(name), [])
        if len(ids) != 1:
            report.skipped.append((name, f"{len(ids) or 'no'} pictures have this name"))
        elif len(given[_file_key(name)]) > 1:
            report.skipped.append((name, "the file gives it different categories"))
        elif fault := name_fault(label):
            report.skipped.append((name, fault))
        else:
            moves[label] += ids
            report.labelled += 1
    with editing(engine) as connection:
        for label, ids in moves.items():
            for start in range(0, len(ids), _IDS_A_STATEMENT):
                relabel(connection, sources.c.id.in_(ids[start : start + _IDS_A_STATEMENT]), label)
    return report


def _read(data: bytes, known: Container[str]) -> list[tuple[str, str]]:
    """The separator and the column of names are those that match the most pictures."""
    if len(data) > MAX_BYTES:
        raise CaptchaError(f"A file of labels may have {MAX_BYTES // 2**20} MB at most.")
    text = from_bytes(data, cp_isolation=["utf_8", "utf_16", "cp1252"]).best()
    if text is None or data.startswith(b"PK\x03\x04"):
        raise CaptchaError("The file is not CSV text. Save it as CSV in UTF-8.")
    try:
        tables = {
            mark: list(
                csv.reader(io.StringIO(str(text), newline=None), delimiter=mark, skipinitialspace=True)
            )
            for mark in ",;\t|"
        }
    except csv.Error as error:
        raise CaptchaError(f"The file is not valid CSV: {error}.") from error
    matches = Counter(
        (mark, column)
        for mark, rows in tables.items()
        for row in rows
        for column, cell in enumerate(row)
        if len(row) > 1 and _file_key(cell) in known
    )
    if not matches:
        raise CaptchaError(
            "No row has both an imported picture's file name and a category. Add the pictures first."
        )
    [((mark, names), _)] = matches.most_common(1)
    rows = [row for row in tables[mark] if "".join(row[names : names + 1]).strip()]
    first = next(index for index, row in enumerate(rows) if _file_key(row[names]) in known)
    labels = _label_column(rows[:first], rows[first:], names)
    # Above the first match lie titles and headings, but also the rows of pictures that were never imported.
    rows = [
        row for row in rows[:first] if PureWindowsPath(row[names]).suffix[1:].isalpha() and row[1:]
    ] + rows[first:]
    return [(row[names].strip(), "".join(row[labels : labels + 1])) for row in rows]


def _label_column(above: Rows, rows: Rows, names: int) -> int:
    headed = {column for row in above for column, cell in enumerate(row) if category_key(cell) in _HEADINGS}
    filled = {column for row in rows for column, cell in enumerate(row) if cell.strip()} - {names}
    if len(choices := headed & filled or filled) != 1:
        raise CaptchaError("It is not clear which column has the categories. Head one of them `category`.")
    return choices.pop()


def _file_key(cell: str) -> str:
    return category_key(cell.replace("\\", "/").rpartition("/")[2])
