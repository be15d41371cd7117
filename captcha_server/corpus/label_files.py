"""Reading a CSV file that has a column of file names and a column of categories.

Rows are read one at a time, in several passes, since a small file can hold millions of cells.
"""

import csv
import io
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import PureWindowsPath

from captcha_server.corpus.ambiguity import AmbiguousError, decode_text
from captcha_server.corpus.entries import SUFFIXES
from captcha_server.corpus.names import name_key, printable
from captcha_server.errors import CaptchaError

MAX_BYTES = 16 * 2**20

Labels = Iterator[tuple[str, list[str]]]
"""Each row's file name, and the categories that the row gives it."""

_CATEGORY_HEADING = re.compile(r"(category|class|label)([ _]?name)?|categories|classes|labels|choice")
_NAME_HEADING = re.compile(r".*(file|image|img|photo|picture|path).*|id|name")
_SEPARATORS = ",;\t|"
_NAME_COLUMNS_A_ROW = 8
_MOST_COLUMNS = 1000
_CHOICES_SHOWN = 12


def read_labels(
    data: bytes, is_known: Callable[[str], bool], encoding: str | None = None, column: str | None = None
) -> Labels:
    """Check a label file, and return its rows.

    `is_known` says whether a cell names a picture. `column` is the categories' heading or number.
    """
    if len(data) > MAX_BYTES:
        raise CaptchaError(f"A file of labels may have {MAX_BYTES // 2**20} MB at most.")
    if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise CaptchaError("The file is a workbook or an archive, not CSV text. Save it as CSV in UTF-8.")
    text = decode_text(data, encoding)
    if re.match(r'\s*(\[\s*)?\{\s*"', text):
        raise CaptchaError("The file is JSON, not CSV text. Export the labels as CSV.")
    separator, names = _name_column(text, is_known)

    def named_rows() -> Iterator[list[str]]:
        return (row for row in _rows(text, separator) if _cell(row, names))

    try:
        first = next(index for index, row in enumerate(named_rows()) if is_known(_cell(row, names)))
        categories = _category_reader(named_rows(), first, names, column)
    except csv.Error as error:
        raise CaptchaError(f"The file is not valid CSV: {error}.") from error
    # Above the first match lie titles and headings, but also the rows of absent pictures.
    return (
        (_cell(row, names), categories(row))
        for index, row in enumerate(named_rows())
        if index >= first or (len(row) > 1 and _has_extension(row[names]))
    )


def _rows(text: str, separator: str) -> Iterator[list[str]]:
    return csv.reader(io.StringIO(text, newline=None), delimiter=separator, skipinitialspace=True)


def _cell(row: list[str], column: int) -> str:
    return row[column].strip() if column < len(row) else ""


def _has_extension(name: str) -> bool:
    return PureWindowsPath(name.strip()).suffix.lower() in SUFFIXES


def _name_column(text: str, is_known: Callable[[str], bool]) -> tuple[str, int]:
    """Find the separator and the column that name the most pictures."""
    matches, headed = defaultdict[tuple[str, int], set[str]](set), set[tuple[str, int]]()
    for separator in filter(text.__contains__, _SEPARATORS):
        # The wrong separator can make a cell too long. An error with the right one comes again later.
        with suppress(csv.Error):
            above = True
            for row in (row[:_MOST_COLUMNS] for row in _rows(text, separator) if len(row) > 1):
                known = (column for column, cell in enumerate(row) if cell and is_known(cell.strip()))
                for column in islice(known, _NAME_COLUMNS_A_ROW):
                    matches[separator, column].add(row[column].strip())
                    above = False
                if above:
                    headings = (n for n, cell in enumerate(row) if _NAME_HEADING.fullmatch(name_key(cell)))
                    headed.update((separator, column) for column in headings)
    if not matches:
        raise CaptchaError("No row has both the file name of one of the pictures and a category.")
    # Row numbers and numbered categories also match pictures such as 7.jpg.
    worded = [key for key, cells in matches.items() if not all(map(str.isdecimal, cells))]
    if not worded and len(matches) > 1 and len(worded := list(headed & matches.keys())) != 1:
        raise CaptchaError("Several columns of numbers could be the file names. Head the right one `file`.")
    return max(worded or matches, key=lambda key: (any(map(_has_extension, matches[key])), len(matches[key])))


def _category_reader(
    rows: Iterable[list[str]], first: int, names: int, column: str | None
) -> Callable[[list[str]], list[str]]:
    """Work out where a row has its categories. The rows before `first` hold the headings."""
    headings, examples, worded = dict[int, str](), dict[int, str](), set[int]()
    has_headings = False  # Once it has, further rows above `first` are those of absent pictures.
    for index, row in enumerate(rows):
        is_heading = index < first and not has_headings and not _has_extension(row[names])
        has_headings |= is_heading and bool(_NAME_HEADING.fullmatch(name_key(row[names]))) and any(row[1:])
        for number, cell in enumerate(row[:_MOST_COLUMNS]):
            if number == names or not (cell := cell.strip()):
                continue
            if index >= first:
                examples.setdefault(number, cell)
                if cell not in ("0", "1"):
                    worded.add(number)
            elif is_heading:
                headings[number] = cell
    if column:
        chosen = [n for n in examples if name_key(column) in (name_key(headings.get(n, "")), str(n + 1))]
    elif len(examples) > 1 and not worded and examples.keys() <= headings.keys():
        # There is a column for each category, with a 1 for its pictures.
        return lambda row: [headings[number] for number in examples if _cell(row, number) == "1"]
    else:
        chosen = [n for n in examples if _CATEGORY_HEADING.fullmatch(name_key(headings.get(n, "")))]
        chosen = chosen or list(examples)
    if not examples:
        raise CaptchaError("The file names pictures, but gives them no categories.")
    if len(chosen) != 1:
        choices = {
            str(number + 1): printable(
                f"{headings.get(number, 'no heading')[:30]}, as in {examples[number][:30]}"
            )
            for number in sorted(chosen or examples)[:_CHOICES_SHOWN]
        }
        raise AmbiguousError("column", "It is not clear which column has the categories.", choices)
    return lambda row: _categories(_cell(row, chosen[0]))


def _categories(cell: str) -> list[str]:
    """Label Studio writes several choices as JSON, and Python programs write them as a list."""
    if listed := re.fullmatch(r'(?:\{"choices": *)?\[(.*)\]\}?', cell):
        return [name.strip(" '\"") for name in listed[1].split(",") if name.strip()]
    return [cell] if cell else []
