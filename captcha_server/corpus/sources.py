"""Making, storing and loading sources. Decoding uses this before the database's libraries have loaded."""

import hashlib
import io
import struct
from collections.abc import Collection
from dataclasses import dataclass
from functools import cache
from typing import Self

import numpy as np
from isal import isal_zlib
from PIL import Image
lazy from sqlalchemy import Connection, bindparam, select

lazy from captcha_server.db.prepared import Prepared
lazy from captcha_server.db.schema import source_pictures, sources

THUMBNAIL_SIDE = 8

_PNG_FILTER_UP = 2


@dataclass(frozen=True)
class NewSource:
    name: str
    file_digest: bytes
    pixel_digest: bytes
    thumbnail: bytes
    png: bytes

    @classmethod
    def of(cls, framed: Image.Image, name: str, file_digest: bytes | None = None) -> Self:
        pixels = framed.tobytes()
        pixel_digest = digest(pixels)
        return cls(
            name, file_digest or pixel_digest, pixel_digest, thumbnail_of(framed), _png(pixels, framed.size)
        )


def _png(rgb: bytes, size: tuple[int, int]) -> bytes:
    """Encode with one filter for every row. Pillow tries them all, and takes five times as long."""
    pixels = np.frombuffer(rgb, np.uint8).reshape(size[1], 3 * size[0])
    rows = np.empty((size[1], 1 + 3 * size[0]), np.uint8)
    rows[:, 0], rows[:, 1:] = _PNG_FILTER_UP, pixels
    rows[1:, 1:] -= pixels[:-1]
    chunks = (
        b"IHDR" + struct.pack(">2I5B", *size, 8, 2, 0, 0, 0),
        b"IDAT" + isal_zlib.compress(rows.data, 1),
        b"IEND",
    )
    framed = (
        struct.pack(">I", len(each) - 4) + each + struct.pack(">I", isal_zlib.crc32(each)) for each in chunks
    )
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)


def thumbnail_of(framed: Image.Image) -> bytes:
    return framed.resize((THUMBNAIL_SIDE, THUMBNAIL_SIDE), Image.Resampling.BOX).tobytes()


def digest(data: bytes) -> bytes:
    return hashlib.sha256(data).digest()


@cache
def _inserts() -> tuple[Prepared, Prepared]:
    given: dict[str, object] = {
        key: bindparam(key) for key in ("category_id", "name", "file_digest", "pixel_digest", "thumbnail")
    }
    insert = sources.insert().values(given).returning(sources.c.id)
    return Prepared(lambda _: insert), Prepared(lambda _: source_pictures.insert())


def store_source(connection: Connection, category_id: int, source: NewSource) -> int:
    insert, insert_picture = _inserts()
    [(source_id,)] = insert.rows(connection, vars(source) | {"category_id": category_id})
    insert_picture.run_each(connection, [{"source_id": source_id, "png": source.png}])
    return int(source_id)


def load_pictures(connection: Connection, source_ids: Collection[int]) -> dict[int, Image.Image]:
    rows = connection.execute(select(source_pictures).where(source_pictures.c.source_id.in_(source_ids)))
    return {source_id: Image.open(io.BytesIO(png)) for source_id, png in rows}
