"""Checks of what a database holds. They find damage that leaves its pages and indexes in order."""

import io

from sqlalchemy import Connection, select
from sqlalchemy.exc import DBAPIError
lazy from PIL import Image

from captcha_server.db.schema import categories, metadata, source_pictures, sources, tile_pictures
from captcha_server.db.study_tables import stimuli
from captcha_server.errors import is_damage
lazy from captcha_server.corpus.sources import digest

_ROWS_AT_ONCE = 500
_STREAMED = {"yield_per": _ROWS_AT_ONCE}


def find_damaged_content(connection: Connection) -> str | None:
    """Read every row and decode every picture. Returns the first fault."""
    for table in metadata.sorted_tables:
        try:
            with connection.execute(select(table), execution_options=_STREAMED) as rows:
                for _ in rows:
                    pass
        except (ValueError, TypeError, DBAPIError) as error:
            if isinstance(error, DBAPIError) and not is_damage(error.orig or error):
                raise
            return f"a row of {table.name} is unreadable"
    return _damaged_source(connection) or _damaged_tile(connection)


def _damaged_source(connection: Connection) -> str | None:
    query = (
        select(categories.c.name, sources.c.name, sources.c.pixel_digest, source_pictures.c.png)
        .select_from(sources.outerjoin(source_pictures))
        .join(categories, categories.c.id == sources.c.category_id)
    )
    with connection.execute(query, execution_options=_STREAMED) as rows:
        for category, name, pixel_digest, png in rows:
            if (pixels := _pixels(png)) is None or digest(pixels) != pixel_digest:
                return f"the picture {f'{category}/{name}'!r} has changed"
    return None


def _damaged_tile(connection: Connection) -> str | None:
    """Tiles and stimuli have no stored digest, so only damage that stops their decoding shows."""
    for kind, column in {"tile": tile_pictures.c.jpeg, "study's stimulus": stimuli.c.picture}.items():
        with connection.scalars(select(column), execution_options=_STREAMED) as files:
            if any(_pixels(file) is None for file in files):
                return f"a {kind} does not decode"
    return None


def _pixels(file: bytes) -> bytes | None:
    try:
        Image.open(io.BytesIO(file), formats=["PNG", "JPEG"]).verify()  # This checks a PNG's own checksums.
        return Image.open(io.BytesIO(file)).tobytes()
    except OSError, SyntaxError, ValueError, TypeError, IndexError, Image.DecompressionBombError:
        return None
