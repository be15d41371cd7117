"""All of a batch but the crafting: planning, loading, encoding and storing. It bounds what a GPU can give."""

import random
import tempfile
from pathlib import Path
from types import SimpleNamespace

import torch
from PIL import Image

from benchmarks.ratios import in_turns, spread
from captcha_server.corpus.categories import ensure_category
from captcha_server.corpus.framing import frame_file
from captcha_server.corpus.importing import settle
from captcha_server.corpus.sources import NewSource, store_source
from captcha_server.db import open_database
from captcha_server.db.schema import Corpus
from captcha_server.pool.generator import Generator
from captcha_server.pool.supplies import OWN
from captcha_server.settings import Settings

BATCH, ROUNDS = 256, 3


def idle_crafter(recipe, *_) -> SimpleNamespace:
    return SimpleNamespace(
        recipe=recipe, craft=lambda clean, *_: clean, lean=lambda tiles, _: torch.zeros(len(tiles))
    )


def bookkeeping(data: Path) -> None:
    photographs, rng = [frame_file(path.read_bytes()) for path in data.glob("photos/*/*")], random.Random(0)
    for count, categories in ((2000, 20), (20_000, 200)):
        with tempfile.TemporaryDirectory() as folder:
            engine = open_database(
                settings := Settings(data_dir=Path(folder), device="cpu", batch_size=BATCH)
            )
            with engine.begin() as connection:
                ids = [ensure_category(connection, Corpus.OWN, str(name)) for name in range(categories)]
                for number in range(count):
                    blend = Image.blend(*rng.sample(photographs, 2), rng.uniform(0.2, 0.8))
                    blend.putpixel((0, 0), tuple(number.to_bytes(3)))
                    store_source(connection, ids[number % categories], NewSource.of(blend, f"{number}.png"))
            settle(engine)
            generator = Generator(engine, settings)
            generator.maker.crafter = idle_crafter
            while generator.run_batch(OWN, count) < BATCH:
                pass  # The first questions come in a small batch of their own.
            contender = {"ours": lambda _, run=generator.run_batch, count=count: run(OWN, count)}
            seconds, made = (each["ours"] for each in in_turns(contender, range(ROUNDS)))
        each = [1000 * s / n for s, n in zip(seconds, made, strict=True)]
        print(f"Bookkeeping, {count:,} sources in {categories} categories: {spread(each)} ms a tile.")
