"""Storing and loading framed sources."""

import hashlib
import io
from collections.abc import Collection
from dataclasses import dataclass
from typing import Self

from PIL import Image
from sqlalchemy import Connection, select

from captcha_server.db.schema import source_pictures, sources

THUMBNAIL_SIDE = 8

_INSERT, _INSERT_PICTURE = sources.insert().returning(sources.c.id), source_pictures.insert()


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
        framed.save(png, "PNG", compress_level=1)
        thumbnail = framed.resize((THUMBNAIL_SIDE, THUMBNAIL_SIDE), Image.Resampling.BOX)
        pixel_digest = digest(framed.tobytes())
        return cls(name, file_digest or pixel_digest, pixel_digest, thumbnail.tobytes(), png.getvalue())


def digest(data: bytes) -> bytes:
    return hashlib.sha256(data).digest()


def store_source(connection: Connection, category_id: int, source: NewSource) -> None:
    row = vars(source) | {"category_id": category_id}
    png = row.pop("png")
    source_id = connection.scalar(_INSERT, row)
    connection.execute(_INSERT_PICTURE, {"source_id": source_id, "png": png})


def load_pictures(connection: Connection, source_ids: Collection[int]) -> dict[int, Image.Image]:
    rows = connection.execute(select(source_pictures).where(source_pictures.c.source_id.in_(source_ids)))
    return {source_id: Image.open(io.BytesIO(png)) for source_id, png in rows}
