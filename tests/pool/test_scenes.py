"""The pool of scenes, on small real models."""

import json
import os
from collections import Counter

import numpy as np
import pytest
from PIL import Image
from sqlalchemy import func, select

from captcha_server.audit import fine_tuned_solvers
from captcha_server.audit.approval import judge_recipe
from captcha_server.audit.memory import gain_on_scenes
from captcha_server.balance import askable
from captcha_server.corpus.categories import in_corpus
from captcha_server.db.schema import Corpus, sources, tile_pictures, tiles
from captcha_server.pool.generator import Generator
from captcha_server.pool.own_surrogates import ready_surrogates
from captcha_server.pool.recipe_book import activate_recipe, active_recipe, save_recipe
from captcha_server.pool.scene_stock import SceneStock
from captcha_server.pool.supplies import SCENES
from captcha_server.recipes import PRESETS, vary
from captcha_server.scenes.names import OBJECTS
from tests.support.pools import QUICK, rows, stock_plain_scenes, use_quick_recipe, work_until_idle
from tests.support.visits import Visit

TINY = "timm/resnet18.a1_in1k@32"


def scene_ids(engine, corpus=Corpus.SCENES):
    return {key for (key,) in rows(engine, select(sources.c.id).where(in_corpus(corpus)))}


def test_a_fresh_install_serves_a_real_hostname_and_retires_what_a_pass_reveals(
    each_database, engine, settings, app
):
    use_quick_recipe(engine)
    visit = Visit.to_new_site(engine, app)
    work_until_idle(engine, settings)
    before, demo = scene_ids(engine), scene_ids(engine, Corpus.DEMO)
    assert len(before) == len(demo) == 12
    assert len(set(rows(engine, select(tile_pictures.c.jpeg)))) == 24
    assert visit.verify(visit.token())["success"]
    app.extensions["install"].flow.counters.flush()
    revealed = {key for (key,) in rows(engine, select(sources.c.id).where(sources.c.reveals > 0))}
    work_until_idle(engine, settings)
    assert len(revealed) == 9
    assert before - scene_ids(engine) == revealed
    assert len(scene_ids(engine)) >= 12
    assert scene_ids(engine, Corpus.DEMO) == demo


def test_generate_and_export_give_scenes_with_their_clean_pictures(engine, cli, tmp_path):
    use_quick_recipe(engine)
    assert "serves 30 sources" in cli("generate", "--count", 30).stdout
    cli("export", tmp_path / "out", "--challenges", 20)
    for grid in map(json.loads, (tmp_path / "out/challenges.jsonl").read_text().splitlines()):
        assert grid["category"] in OBJECTS
        assert sum((tmp_path / "out" / tile).stat().st_size for tile in grid["tiles"]) * 4 / 3 < 98_000
    tile = tmp_path / "out" / grid["tiles"][0]
    served, clean = (
        np.asarray(Image.open(p), float) for p in (tile, tmp_path / f"out/clean/{tile.stem}.png")
    )
    assert served.shape == (160, 160, 3)
    assert 1 < np.abs(served - clean).mean() < 20


@pytest.mark.parametrize("count", [13, 27, 100, 330, 1800])
def test_any_number_of_planned_scenes_serves_and_no_label_tells_another(engine, settings, count):
    stock_plain_scenes(engine)
    with engine.connect() as connection:
        stock = SceneStock(connection, settings, Corpus.SCENES, active_recipe(engine), 0)
        first = Counter({(0, 1): 6, (1, 0): 6})
        planned = first + Counter(order.direction for order in stock.additions(count - 12, count - 12))
    assert askable(planned, in_pairs=False).total() >= 0.8 * count
    if count > 1000:
        assert {front for front, _ in planned} == set(range(len(OBJECTS)))
        # In pairs, a scene's order would be the opposite of its partner's.
        twos = [planned[a, b] for a, b in map(sorted, planned) if planned[a, b] + planned[b, a] == 2]
        assert 0.2 < twos.count(1) / len(twos) < 0.85


def test_scenes_with_hardly_any_noise_are_not_approved(engine, cli, app):
    activate_recipe(
        engine, save_recipe(engine, "faint", vary(PRESETS["decoy"], QUICK | {"scene_epsilon": 0.5}))
    )
    assert "is not approved" in cli("generate", "--count", 12).stdout
    assert Visit.to_new_site(engine, app).ask("puzzle")["error"] == "pool-empty"


def test_the_default_noise_hides_the_order_from_an_unseen_model(engine, settings):
    """The evidence is 1 without noise, so this fails if the default recipe's noise is turned off."""
    verdict = judge_recipe(Generator(engine, settings), SCENES, active_recipe(engine))
    assert abs(verdict.evidence) < 0.6


@pytest.mark.settings(tuning_scenes=64)
def test_own_surrogates_are_trained_take_over_and_are_renewed(engine, settings):
    recipe = use_quick_recipe(engine, own_surrogates=[TINY]).recipe
    stock_plain_scenes(engine)
    work_until_idle(engine, settings)
    assert rows(engine, select(func.min(tiles.c.tuning))) == [(1,)]
    [first] = ready_surrogates(settings, recipe)
    weights = first.path.read_bytes()
    os.utime(first.path, (0, 0))
    work_until_idle(engine, settings)
    [second] = ready_surrogates(settings, recipe)
    assert (second.round, first.path.exists()) == (2, False)
    assert second.path.read_bytes() != weights


@pytest.mark.settings(solvers="timm/efficientnet_b0.ra_in1k@64")
def test_the_audit_plays_every_row_on_scenes(short_audits, engine, settings, cli, monkeypatch):
    monkeypatch.setattr(fine_tuned_solvers, "SOLVERS", {TINY: 64})
    monkeypatch.setattr(fine_tuned_solvers, "CEILING_TILES", 8)
    use_quick_recipe(engine)
    sum(Generator(engine, settings).generate(24))
    [report] = json.loads(cli("audit", "--ceiling", "--vlm-sample", 0, "--json").stdout)["recipes"]
    played = {result["solver"] for result in report["solvers"]}
    assert {"off-the-shelf", "adaptive", "trained", "fine-tuned", "ceiling"} <= played
    assert (report["corpus"], report["memory"]) == ("scenes", [])
    assert report["memory_gain"] >= 0


def test_memory_helps_a_bot_only_while_revealed_scenes_stay():
    assert gain_on_scenes(1800, 0.02, tiles_an_hour=7200) < 0.002
    assert gain_on_scenes(1800, 0.02, tiles_an_hour=0) > 0.5
