"""Challenges written to disk with their answers, for outside solvers."""

import json
from pathlib import Path

from sqlalchemy import Engine, select

from captcha_server.challenges.grids import Sampler
from captcha_server.db.schema import source_pictures, tile_pictures
from captcha_server.errors import CaptchaError
from captcha_server.operations.snapshots import frozen
from captcha_server.pool.supplies import SUPPLIES, default_supply

_NO_POOL = "The pool cannot form a challenge yet. Run `generate` or `serve` first, with an approved recipe."


def export_challenges(engine: Engine, folder: Path, count: int, pictures: str | None = None) -> int:
    """Assemble challenges as for visitors, counting no showings. Returns how many tiles they use."""
    written, lines = set(), []
    with frozen(engine) as connection:  # The generator may retire tiles meanwhile.
        sampler = Sampler.load(connection, SUPPLIES[pictures] if pictures else default_supply(connection))
        if not sampler:
            raise CaptchaError(_NO_POOL)
        for _ in range(count):
            grid = sampler.draw()
            for source_id, tile_id in zip(grid.source_ids, grid.tile_ids, strict=True):
                if tile_id not in written:
                    clean = select(source_pictures.c.png).where(source_pictures.c.source_id == source_id)
                    jpeg = select(tile_pictures.c.jpeg).where(tile_pictures.c.tile_id == tile_id)
                    _write(folder / "tiles" / f"{tile_id}.jpg", connection.execute(jpeg).scalar_one())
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
