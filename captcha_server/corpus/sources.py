"""Storing and loading framed sources."""

import hashlib
import io
import zlib
from collections.abc import Collection
from dataclasses import dataclass
from typing import Self

from PIL import Image
from sqlalchemy import Connection, bindparam, select

from captcha_server.db.prepared import Prepared
from captcha_server.db.schema import source_pictures, sources

THUMBNAIL_SIDE = 8

_GIVEN = ("category_id", "name", "file_digest", "pixel_digest", "thumbnail")
_INSERT = Prepared(
    lambda _: sources.insert().values({key: bindparam(key) for key in _GIVEN}).returning(sources.c.id)
)
_INSERT_PICTURE = Prepared(lambda _: source_pictures.insert())


@dataclass(frozen=True)
class NewSource:
    name: str
    file_digest: bytes
    pixel_digest: bytes
    thumbnail: bytes
    png: bytes

    @classmethod
    def of(cls, framed: Image.Image, name: str, file_digest: bytes | None = None) -> Self:
        png = io.BytesIO()
        # A photograph has few repeats to search for, so not searching is quicker and gives a smaller file.
        framed.save(png, "PNG", compress_level=1, compress_type=zlib.Z_HUFFMAN_ONLY)
        pixel_digest = digest(framed.tobytes())
        return cls(name, file_digest or pixel_digest, pixel_digest, thumbnail_of(framed), png.getvalue())


def thumbnail_of(framed: Image.Image) -> bytes:
    return framed.resize((THUMBNAIL_SIDE, THUMBNAIL_SIDE), Image.Resampling.BOX).tobytes()


def digest(data: bytes) -> bytes:
    return hashlib.sha256(data).digest()


def store_source(connection: Connection, category_id: int, source: NewSource) -> int:
    [(source_id,)] = _INSERT.rows(connection, vars(source) | {"category_id": category_id})
    _INSERT_PICTURE.run_each(connection, [{"source_id": source_id, "png": source.png}])
    return int(source_id)


def load_pictures(connection: Connection, source_ids: Collection[int]) -> dict[int, Image.Image]:
    rows = connection.execute(select(source_pictures).where(source_pictures.c.source_id.in_(source_ids)))
    return {source_id: Image.open(io.BytesIO(png)) for source_id, png in rows}
