"""Challenges written to disk with their answers, for outside solvers."""

import json
from pathlib import Path

from sqlalchemy import Engine, select

from captcha_server.challenges.pool_cache import PoolCache
from captcha_server.challenges.refusals import RefusedError
from captcha_server.challenges.sites import ANY_SITE
from captcha_server.db.schema import source_pictures
from captcha_server.errors import CaptchaError


def export_challenges(engine: Engine, folder: Path, count: int) -> int:
    """Assemble challenges as for visitors, counting no showings. Returns how many tiles they use."""
    pool, written, lines = PoolCache(), set(), []
    with engine.connect() as connection:
        for _ in range(count):
            try:
                grid, jpegs = pool.draw(connection, ANY_SITE)
            except RefusedError as error:
                raise CaptchaError(
                    "The pool cannot form a challenge yet. Run `generate` or `serve` first, "
                    "with a recipe that is approved."
                ) from error
            for source_id, tile_id, jpeg in zip(grid.source_ids, grid.tile_ids, jpegs, strict=True):
                if tile_id not in written:
                    clean = select(source_pictures.c.png).where(source_pictures.c.source_id == source_id)
                    _write(folder / "tiles" / f"{tile_id}.jpg", jpeg)
                    _write(folder / "clean" / f"{tile_id}.png", connection.execute(clean).scalar_one())
                    written.add(tile_id)
            tiles = [f"tiles/{tile_id}.jpg" for tile_id in grid.tile_ids]
            lines.append(
                json.dumps({"category": grid.category, "tiles": tiles, "answer": grid.answer}) + "\n"
            )
    _write(folder / "challenges.jsonl", "".join(lines).encode())
    return len(written)


def _write(path: Path, data: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)
