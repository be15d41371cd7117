"""Pools for tests that are not about the noise, and the answers that a person would see."""

import base64
import tempfile
from pathlib import Path

from sqlalchemy import select

from captcha_server.audit.approval import FULL_SAMPLE, Verdict, store_verdict
from captcha_server.corpus.categories import ensure_category, in_corpus
from captcha_server.corpus.importing import import_corpus
from captcha_server.corpus.sources import NewSource, load_pictures, store_source
from captcha_server.db import changing_pool
from captcha_server.db.schema import categories, sources, tile_pictures, tiles
from captcha_server.pool.recipe_book import activate_recipe, active_recipe, save_recipe
from captcha_server.pool.supplies import DEMO, OWN, SCENES
from captcha_server.pool.tiles import store_tile
from captcha_server.recipes import PRESETS, vary
from captcha_server.scenes.names import OBJECTS
from captcha_server.tasks.queue import Task
from captcha_server.tasks.worker import Worker
from tests.support.pictures import corpus_files, encoded, write_files
from tests.support.smooth import picture

QUICK = {
    "surrogates": ["timm/resnet18.a1_in1k@64"],
    "judge": "timm/mobilenetv3_large_100.ra_in1k@64",
    "steps": 2,
    "max_lean": 4,
    "scene_surrogates": ["timm/resnet18.a1_in1k@64"],
    "scene_judge": "timm/mobilenetv3_large_100.ra_in1k@64",
    "own_surrogates": [],
}


def use_quick_recipe(engine, **changes):
    saved = save_recipe(engine, "quick", vary(PRESETS["decoy"], QUICK | changes))
    activate_recipe(engine, saved)
    approve_untried(engine, saved.id)
    return saved


def approve_untried(engine, recipe_id):
    """The verdict stands until the corpus changes."""
    with engine.connect() as connection:
        for supply in (OWN, SCENES):
            store_verdict(
                engine, supply, recipe_id, Verdict(True, 0, FULL_SAMPLE, supply.fingerprint(connection))
            )


def add_files(engine, files):
    with tempfile.TemporaryDirectory() as folder:
        return import_corpus(engine, write_files(Path(folder), files))


def add_pictures(engine, counts, first=0):
    return add_files(engine, corpus_files(counts, first))


def stock_without_noise(engine):
    """Give a tile of the active recipe to every source that has a decoy and lacks one."""
    recipe_id = active_recipe(engine).id
    stocked = select(tiles.c.source_id).where(tiles.c.recipe_id == recipe_id)
    lacking = select(sources.c.id).where(sources.c.decoy_id.is_not(None), sources.c.id.not_in(stocked))
    with changing_pool(engine) as connection:
        for source_id, image in load_pictures(connection, connection.scalars(lacking).all()).items():
            measures = {"clarity": 40, "colour_noise": 0, "lean": 1}
            store_tile(
                connection, encoded(image, "JPEG"), source_id=source_id, recipe_id=recipe_id, **measures
            )
    approve_untried(engine, recipe_id)


def stock_plain_scenes(engine, supply=SCENES):
    """Fill a supply of scenes with twelve stand-in pictures, which need no renderer and no model."""
    recipe_id = active_recipe(engine).id
    with changing_pool(engine) as connection:
        first, second = (ensure_category(connection, supply.corpus, name) for name in OBJECTS[:2])
        for index, (front, back) in enumerate(6 * [(first, second), (second, first)]):
            image = picture([index, recipe_id, *supply.corpus.encode()])
            source_id = store_source(connection, front, NewSource.of(image, f"scene {index}"))
            connection.execute(sources.update().where(sources.c.id == source_id).values(decoy_id=back))
            measures = {"clarity": 40, "colour_noise": 0, "lean": 1}
            store_tile(
                connection, encoded(image, "JPEG"), source_id=source_id, recipe_id=recipe_id, **measures
            )
    approve_untried(engine, recipe_id)


def stock_scenes_and_demo(engine):
    """So that a generator goes straight to the operator's pictures."""
    for supply in (SCENES, DEMO):
        stock_plain_scenes(engine, supply)


def own_tiles(engine, *conditions):
    return rows(engine, select(tiles).join(sources).where(in_corpus(OWN.corpus), *conditions))


def work_once(engine, settings):
    """Run the most urgent task that has work, as the queue would."""
    return any(map(Worker(engine, settings).run, Task))


def work_until_idle(engine, settings):
    worker = Worker(engine, settings)
    while any(map(worker.run, Task)):
        pass


def rows(engine, query):
    with engine.connect() as connection:
        return connection.execute(query).all()


def right_answer(engine, category, jpegs):
    """The places of the tiles, given as bytes or base64, that show the category."""
    labelled = select(tile_pictures.c.jpeg, categories.c.name).select_from(
        tile_pictures.join(tiles).join(sources).join(categories, categories.c.id == sources.c.category_id)
    )
    labels = dict(rows(engine, labelled))
    jpegs = [base64.b64decode(jpeg) if isinstance(jpeg, str) else jpeg for jpeg in jpegs]
    return [place for place, jpeg in enumerate(jpegs) if labels[jpeg] == category]
