import time

from sqlalchemy import Connection

from captcha_server.db.schema import tile_pictures, tiles


def store_tile(connection: Connection, jpeg: bytes, **columns: float) -> int:
    row = {"created_at": time.time(), **columns}
    tile_id: int = connection.execute(tiles.insert().returning(tiles.c.id), row).scalar_one()
    connection.execute(tile_pictures.insert(), {"tile_id": tile_id, "jpeg": jpeg})
    return tile_id
