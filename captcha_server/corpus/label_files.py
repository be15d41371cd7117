"""Reading a CSV file that has a column of file names and a column of categories.

Rows are read one at a time, in several passes, since a small file can hold millions of cells.
"""

import csv
import io
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import PureWindowsPath

from charset_normalizer import from_bytes

from captcha_server.corpus.categories import category_key
from captcha_server.errors import CaptchaError

MAX_BYTES = 16 * 2**20

_HEADINGS = {"category", "label", "class", "category name", "class name"}
_SEPARATORS = ",;\t|"
_NAME_COLUMNS_A_ROW = 8


def read_labels(data: bytes, is_known: Callable[[str], bool]) -> Iterator[tuple[str, str]]:
    """Yield each row's file name and category. `is_known` says whether a cell names a picture."""
    if len(data) > MAX_BYTES:
        raise CaptchaError(f"A file of labels may have {MAX_BYTES // 2**20} MB at most.")
    match = from_bytes(data, cp_isolation=["utf_8", "utf_16", "cp1252"]).best()
    if match is None or data.startswith(b"PK\x03\x04"):
        raise CaptchaError("The file is not CSV text. Save it as CSV in UTF-8.")
    text = str(match)
    separator, names = _name_column(text, is_known)

    def named_rows() -> Iterator[list[str]]:
        return (row for row in _rows(text, separator) if _cell(row, names))

    try:
        first = next(index for index, row in enumerate(named_rows()) if is_known(row[names]))
        labels = _label_column(named_rows(), first, names)
        for index, row in enumerate(named_rows()):
            # Above the first match lie titles and headings, but also the rows of absent pictures.
            if index >= first or (len(row) > 1 and PureWindowsPath(row[names]).suffix[1:].isalpha()):
                yield _cell(row, names), _cell(row, labels)
    except csv.Error as error:
        raise CaptchaError(f"The file is not valid CSV: {error}.") from error


def _rows(text: str, separator: str) -> Iterator[list[str]]:
    return csv.reader(io.StringIO(text, newline=None), delimiter=separator, skipinitialspace=True)


def _cell(row: list[str], column: int) -> str:
    return row[column].strip() if column < len(row) else ""


def _name_column(text: str, is_known: Callable[[str], bool]) -> tuple[str, int]:
    """Find the separator and the column that match the most pictures."""
    matches = Counter[tuple[str, int]]()
    for separator in _SEPARATORS:
        if separator not in text:
            continue
        # The wrong separator can make a cell too long. An error with the right one comes again later.
        with suppress(csv.Error):
            for row in _rows(text, separator):
                if len(row) > 1:
                    known = (column for column, cell in enumerate(row) if cell and is_known(cell))
                    matches.update((separator, column) for column in islice(known, _NAME_COLUMNS_A_ROW))
    if not matches:
        raise CaptchaError(
            "No row has both an imported picture's file name and a category. Add the pictures first."
        )
    return matches.most_common(1)[0][0]


def _label_column(rows: Iterable[list[str]], first: int, names: int) -> int:
    """Find the one filled column that is headed as categories above row `first`, or else the only one."""
    headed, filled = set[int](), set[int]()
    for index, row in enumerate(rows):
        for column, cell in enumerate(row):
            if index < first:
                if category_key(cell) in _HEADINGS:
                    headed.add(column)
            # Two columns without a heading are already too many, so no more need be remembered.
            elif column != names and (column in headed or len(filled) < 2) and cell.strip():
                filled.add(column)
    if len(choices := headed & filled or filled) != 1:
        raise CaptchaError("It is not clear which column has the categories. Head one of them `category`.")
    return choices.pop()
