"""Made-up installs of any size. A tile's first three bytes give its category."""

import random
import time
from collections import Counter, defaultdict

from sqlalchemy import Engine

from captcha_server.audit.approval import FULL_SAMPLE, Verdict, store_verdict
from captcha_server.challenges.sites import add_site
from captcha_server.challenges.traffic import Slot, add_traffic, solve_bin, this_hour
from captcha_server.db import schema
from captcha_server.pool.recipe_book import active_recipe
from captcha_server.pool.supplies import OWN

TILES_A_SOURCE, _TILE_BYTES = 5, 4500


def fill_pool(engine: Engine, count: int, rng: random.Random, categories: int = 100) -> None:
    ways = [rng.sample(range(1, categories + 1), 2) for _ in range(count // 2)]
    sources = [
        {"category_id": way[side], "decoy_id": way[1 - side], "name": "a.jpg", "thumbnail": bytes(192)}
        | {"file_digest": rng.randbytes(32), "pixel_digest": rng.randbytes(32), "misses": rng.randrange(3)}
        | {"twin_id": rng.choice([1, *[0] * 20])}
        for way in ways
        for side in (0, 1)
    ]
    tile = {
        "recipe_id": active_recipe(engine).id,
        "created_at": time.time(),
        "clarity": 19,
        "colour_noise": 2,
        "lean": 0,
    }
    names = [{"corpus": "own", "key": str(n), "name": str(n)} for n in range(1, categories + 1)]
    with engine.begin() as connection:
        connection.execute(schema.categories.insert(), names)
        connection.execute(schema.sources.insert(), sources)
        connection.execute(
            schema.tiles.insert(),
            [tile | {"source_id": 1 + n % count} for n in range(TILES_A_SOURCE * count)],
        )
        for first in range(0, TILES_A_SOURCE * count, count):
            pictures = [
                {
                    "tile_id": first + n + 1,
                    "jpeg": source["category_id"].to_bytes(3) + rng.randbytes(_TILE_BYTES),
                }
                for n, source in enumerate(sources)
            ]
            connection.execute(schema.tile_pictures.insert(), pictures)
    store_verdict(engine, OWN, 1, Verdict(True, 0, FULL_SAMPLE, ""))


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
