import io
import itertools
import threading
import time
from collections import Counter
from contextlib import nullcontext

import pytest
import torch
from msgspec.structs import replace
from PIL import Image
from sqlalchemy import select

from captcha_server.adversarial.crafting import Crafter
from captcha_server.adversarial.tensors import to_images
from captcha_server.challenges.grids import Sampler
from captcha_server.corpus.editing import remove_sources
from captcha_server.db.schema import Corpus, sources, tile_pictures, tiles
from captcha_server.errors import CaptchaError
from captcha_server.pool.admission import MAX_TILE_BYTES, encode
from captcha_server.pool.corpus_stock import Inventory, claim_orders
from captcha_server.pool.generator import Generator
from captcha_server.pool.recipe_book import active_recipe
from captcha_server.pool.serving import serving
from captcha_server.pool.supplies import OWN
from captcha_server.pool.tile_maker import TileMaker
from captcha_server.pool.tiles import retire_superseded
from captcha_server.recipes import PRESETS
from tests.support.pictures import encoded
from tests.support.pools import add_files, add_pictures, rows, stock_without_noise, use_quick_recipe


@pytest.fixture
def generator(engine, settings):
    use_quick_recipe(engine)
    return Generator(engine, replace(settings, pool_depth=6))


def can_serve(engine):
    with engine.connect() as connection:
        return bool(Sampler.load(connection, OWN))


def run_until_idle(generator, after_each=lambda: True):
    while generator.run_batch(OWN) is not None:
        assert after_each()


def tiled_sources(engine):
    return dict(rows(engine, select(tiles.c.id, tiles.c.source_id)))


def test_generate_admits_exactly_its_count_even_past_one_tile_a_source(each_database, engine, generator):
    add_pictures(engine, {"ant": 7, "bee": 7})
    assert sum(generator.generate(17)) == 17
    assert Counter(Counter(tiled_sources(engine).values()).values()) == {1: 11, 2: 3}


@pytest.mark.parametrize("wear", [{"showings": 500}, {"created_at": time.time() - 8 * 24 * 3600}])
def test_worn_tiles_serve_until_less_exposed_sources_replace_them(each_database, engine, generator, wear):
    add_pictures(engine, {"ant": 12, "bee": 12})
    run_until_idle(generator)
    worn = tiled_sources(engine)
    assert len(worn) == 12
    with engine.begin() as connection:
        connection.execute(tiles.update().values(wear))
        connection.execute(sources.update().where(sources.c.id.in_(worn.values())).values(showings=500))
    run_until_idle(generator, lambda: can_serve(engine))
    fresh = tiled_sources(engine)
    assert len(fresh) == 12
    assert set(fresh.values()).isdisjoint(worn.values())


def test_a_worn_source_with_no_stand_in_gets_new_noise(engine, generator):
    add_pictures(engine, {"ant": 6, "bee": 6})
    run_until_idle(generator)
    worn = tiled_sources(engine)
    with engine.begin() as connection:
        connection.execute(tiles.update().values(showings=500))
    run_until_idle(generator, lambda: can_serve(engine))
    assert tiled_sources(engine).keys().isdisjoint(worn)
    assert sorted(tiled_sources(engine).values()) == sorted(worn.values())


def test_an_old_recipe_serves_until_the_new_one_can(each_database, engine, generator):
    add_pictures(engine, {"ant": 6, "bee": 6})
    stock_without_noise(engine)
    new = use_quick_recipe(engine, alpha=0.2)
    generator.run_batch(OWN)
    retire_superseded(engine, Corpus.OWN, {new.id})
    with engine.connect() as connection:
        assert serving(connection, Corpus.OWN)[0] == new.id - 1
    run_until_idle(generator, lambda: can_serve(engine))
    retire_superseded(engine, Corpus.OWN, {new.id})
    assert set(rows(engine, select(tiles.c.recipe_id))) == {(new.id,)}


def test_a_recipe_that_admits_nothing_says_why_and_the_old_tiles_stay(engine, generator):
    add_pictures(engine, {"ant": 6, "bee": 6})
    stock_without_noise(engine)
    use_quick_recipe(engine, epsilon=0.1, max_lean=-2)
    with pytest.raises(CaptchaError, match="a model still recognises it"):
        sum(generator.generate(12))
    with pytest.raises(CaptchaError, match="too few pictures"):
        run_until_idle(generator)
    assert len(tiled_sources(engine)) == 12


def test_a_blank_source_fails_the_clarity_floor(engine, generator):
    add_pictures(engine, {"ant": 6, "bee": 7})
    add_files(engine, {"ant/blank.png": encoded(Image.new("RGB", (99, 99), "grey"))})
    sum(generator.generate(16))
    assert generator.rejections(active_recipe(engine)) == "the noise makes it too hard to see: 3"
    assert not rows(engine, select(tiles).join(sources).where(sources.c.name == "blank.png"))


def test_a_rejected_source_waits_for_all_other_work(engine, settings):
    add_pictures(engine, {"ant": 8, "bee": 8})
    stock_without_noise(engine)
    with engine.begin() as connection:
        connection.execute(tiles.delete().where(tiles.c.source_id.in_([1, 2, 9, 10])))
        connection.execute(sources.update().where(sources.c.id == 1).values(rejections=1, rejected_by=1))

    def owed():
        with engine.connect() as connection:
            return {job.source_id for job in Inventory(connection, settings, Corpus.OWN, 1).owed(None)}

    assert owed() in ({2, 9}, {2, 10})
    with engine.begin() as connection:
        connection.execute(
            sources.update().where(sources.c.id.in_(owed())).values(leased_until=time.time() + 10)
        )
    assert 1 in owed()


def test_two_generators_never_claim_one_source_until_a_lease_lapses(each_database, engine, settings):
    add_pictures(engine, {"ant": 6, "bee": 6})
    recipe = use_quick_recipe(engine)

    def claim():
        with engine.connect() as connection:
            inventory = Inventory(connection, settings, Corpus.OWN, recipe.id)
        return {job.source_id for job in claim_orders(engine, inventory, inventory.owed(None), 6)}

    first, second = claim(), claim()
    assert (len(first | second), claim()) == (12, set())
    for lapsed in (time.time() - 1, time.time() + 3600):  # The second is from before the clock was set back.
        with engine.begin() as connection:
            connection.execute(sources.update().where(sources.c.id.in_(first)).values(leased_until=lapsed))
        assert claim() == first


def test_what_another_generator_has_made_meanwhile_is_neither_claimed_nor_stored(
    each_database, engine, settings, generator, monkeypatch
):
    add_pictures(engine, {"ant": 6, "bee": 6})
    with engine.connect() as connection:
        stale = Inventory(connection, settings, Corpus.OWN, active_recipe(engine).id)
    make = TileMaker.make
    monkeypatch.setattr(
        TileMaker, "make", lambda *arguments: (stock_without_noise(engine), make(*arguments))[1]
    )
    assert generator.run_batch(OWN) == 0
    assert claim_orders(engine, stale, stale.owed(None), 6) == []
    assert len(tiled_sources(engine)) == 12


@pytest.mark.parametrize("fitting", [0, 2])
def test_a_batch_shrinks_until_it_fits_in_memory(engine, generator, monkeypatch, fitting):
    add_pictures(engine, {"ant": 6, "bee": 6})
    craft, sizes = Crafter.craft, []

    def greedily(crafter, clean, *arguments):
        sizes.append(len(clean))
        torch.empty(2**60 if len(clean) > fitting else 1, dtype=torch.uint8)
        return craft(crafter, clean, *arguments)

    monkeypatch.setattr(Crafter, "craft", greedily)
    with nullcontext() if fitting else pytest.raises(CaptchaError, match="does not fit in memory"):
        assert sum(generator.generate(2 * 6)) == 12
    assert sizes[:3] == [6, 3, 1]


def test_a_batch_is_encoded_while_the_next_is_crafted(engine, settings, generator, monkeypatch):
    add_pictures(engine, {"ant": 6, "bee": 6})
    craft, lean, crafts, meeting = (
        Crafter.craft,
        Crafter.lean,
        itertools.count(),
        threading.Barrier(2, timeout=60),
    )

    def crafting(*arguments):
        if next(crafts):
            meeting.wait()
        return craft(*arguments)

    def judging(*arguments):
        if threading.current_thread() is not threading.main_thread():
            meeting.wait()
        return lean(*arguments)

    monkeypatch.setattr(Crafter, "craft", crafting)
    monkeypatch.setattr(Crafter, "lean", judging)
    generator = Generator(engine, replace(settings, pool_depth=6, batch_size=5))
    generator.maker.batches_a_claim = 4
    assert generator.run_batch(OWN) == 12
    made = dict(rows(engine, select(tiles.c.source_id, tile_pictures.c.jpeg).join(tile_pictures)))
    served = to_images([Image.open(io.BytesIO(jpeg)) for jpeg in made.values()], generator.maker.device)
    distances = torch.cdist(served.flatten(1), generator.maker.corpus.images(list(made))[1].flatten(1))
    assert distances.argmin(1).tolist() == list(range(12))


def test_a_category_removed_in_mid_batch_stores_nothing(engine, generator, monkeypatch):
    add_pictures(engine, {"ant": 6, "bee": 6})
    make = TileMaker.make

    def make_then_remove(*arguments):
        made = make(*arguments)
        remove_sources(engine, "bee")
        return made

    monkeypatch.setattr(TileMaker, "make", make_then_remove)
    assert generator.run_batch(OWN) == 0
    assert not tiled_sources(engine)


def test_tiles_are_bare_jpegs_that_fit_a_grid(engine, generator):
    add_pictures(engine, {"ant": 6, "bee": 6})
    generator.run_batch(OWN)
    [(jpeg,), *_] = rows(engine, select(tile_pictures.c.jpeg))
    assert [marker for marker, _ in Image.open(io.BytesIO(jpeg)).applist] == ["APP0"]
    static = Image.effect_noise((128, 128), 100).convert("RGB")
    assert len(encode(static, PRESETS["decoy"])) <= MAX_TILE_BYTES < len(encoded(static, "JPEG", quality=85))
