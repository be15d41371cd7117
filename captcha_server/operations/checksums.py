"""A snapshot's checksum: a marker and the SHA-256 of all before it, after the last page.

SQLite reads only as many pages as the header counts, so the file is still an ordinary database.
"""

import hashlib
from pathlib import Path
from typing import BinaryIO

_MARKER = b"captcha-server sha256:"
_TRAILER_BYTES = len(_MARKER) + hashlib.sha256().digest_size
_BYTES_AT_ONCE = 2**20


def append_checksum(path: Path) -> None:
    with path.open("r+b") as file:
        file.write(_trailer(file, path.stat().st_size))


def has_checksum(path: Path) -> bool:
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - _TRAILER_BYTES))
        return file.read().startswith(_MARKER)


def matches_checksum(path: Path) -> bool:
    with path.open("rb") as file:
        return _trailer(file, path.stat().st_size - _TRAILER_BYTES) == file.read()


def _trailer(file: BinaryIO, length: int) -> bytes:
    digest = hashlib.sha256()
    for start in range(0, length, _BYTES_AT_ONCE):
        digest.update(file.read(min(_BYTES_AT_ONCE, length - start)))
    return _MARKER + digest.digest()
