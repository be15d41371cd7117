"""Made-up installs of any size. A tile's first three bytes stand for its category."""

import random
import time
import zlib
from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import batched
from typing import Any

from sqlalchemy import Connection, Engine, Table, select

from captcha_server.audit.approval import FULL_SAMPLE, Verdict, store_verdict
from captcha_server.challenges.sites import add_site
from captcha_server.challenges.traffic import Slot, add_traffic, solve_bin, this_hour
from captcha_server.db import restocking
from captcha_server.db.schema import categories as category_table
from captcha_server.db.schema import sources, tile_pictures, tiles
from captcha_server.pool.recipe_book import active_recipe
from captcha_server.pool.supplies import OWN, Supply
from captcha_server.scenes.names import OBJECTS

TILES_A_SOURCE, _TILE_BYTES = 5, 4500


def label(category: str) -> bytes:
    return zlib.crc32(category.encode()).to_bytes(4)[:3]


def fill_pool(
    engine: Engine, count: int, rng: random.Random, categories: int = 100, supply: Supply = OWN
) -> None:
    """Add this many sources. Pictures of the operator's get five tiles each, and scenes get one."""
    names = [str(number) for number in range(1, categories + 1)] if supply is OWN else OBJECTS
    recipe_id = active_recipe(engine).id
    with engine.begin() as connection:
        rows = [{"corpus": supply.corpus, "key": name, "name": name} for name in names]
        ids = _insert(connection, category_table, rows)
        pairs = [rng.sample(ids, 2) for _ in range(count // 2)]
        for ways in batched([way for pair in pairs for way in (pair, pair[::-1])], 2000, strict=False):
            made = _add_sources(connection, ways, rng)
            _add_tiles(connection, made * (TILES_A_SOURCE if supply is OWN else 1), recipe_id, rng)
    store_verdict(engine, supply, recipe_id, Verdict(True, 0, FULL_SAMPLE, ""))


def renew_oldest(engine: Engine, count: int, supply: Supply, rng: random.Random) -> None:
    """Replace tiles as the generator does. A scene is deleted with its tile."""
    recipe_id = active_recipe(engine).id
    oldest = (
        select(tiles.c.id, *sources.c["id", "category_id", "decoy_id"]).join(sources).order_by(tiles.c.id)
    )
    with restocking(engine) as connection:
        rows = connection.execute(oldest.limit(count)).all()
        connection.execute(tiles.delete().where(tiles.c.id.in_([row[0] for row in rows])))
        renewed = [(source_id, category) for _, source_id, category, _ in rows]
        if supply is not OWN:
            connection.execute(sources.delete().where(sources.c.id.in_([row[1] for row in rows])))
            renewed = _add_sources(connection, [row[2:] for row in rows], rng)
        _add_tiles(connection, renewed, recipe_id, rng)


def _add_sources(
    connection: Connection, ways: Sequence[Sequence[int]], rng: random.Random
) -> list[tuple[int, int]]:
    """Returns the id and the category of each."""
    rows = [
        {"category_id": category, "decoy_id": decoy, "name": "a.jpg", "thumbnail": bytes(192)}
        | {"file_digest": rng.randbytes(32), "pixel_digest": rng.randbytes(32), "misses": rng.randrange(3)}
        | {"twin_id": rng.choice([1, *[0] * 20])}
        for category, decoy in ways
    ]
    return list(zip(_insert(connection, sources, rows), (category for category, _ in ways), strict=True))


def _add_tiles(
    connection: Connection, of: Sequence[tuple[int, int]], recipe_id: int, rng: random.Random
) -> None:
    names, noise = (
        dict(connection.execute(select(*category_table.c["id", "name"])).all()),
        rng.randbytes(_TILE_BYTES),
    )
    tile = {"recipe_id": recipe_id, "created_at": time.time(), "clarity": 19, "colour_noise": 2, "lean": 0}
    ids = _insert(connection, tiles, [tile | {"source_id": source_id} for source_id, _ in of])
    jpegs = [label(names[category]) + noise for _, category in of]
    connection.execute(
        tile_pictures.insert(), [{"tile_id": key, "jpeg": jpeg} for key, jpeg in zip(ids, jpegs, strict=True)]
    )


def _insert(connection: Connection, table: Table, rows: Sequence[dict[str, Any]]) -> Sequence[int]:
    """Ids rise in the order of the rows, since nothing else adds to these tables."""
    return sorted(connection.scalars(table.insert().returning(table.c.id), rows))


def fill_traffic(engine: Engine, attempts: int, rng: random.Random) -> None:
    sitekeys, now = [add_site(engine, [f"site{n}.example"])[0].sitekey for n in range(5)], this_hour()
    counts: dict[Slot, Counter[str]] = defaultdict(Counter)
    for _ in range(attempts):
        outcome = ["passes", solve_bin(rng.lognormvariate(2, 0.4))] if rng.random() < 0.8 else ["failures"]
        counts[Slot(now - rng.randrange(90 * 24), rng.choice(sitekeys), 1)].update(
            ["grids", "answers", *outcome]
        )
    with engine.begin() as connection:
        add_traffic(connection, counts)
