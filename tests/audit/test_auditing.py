"""The audit, approval and the schedule, on real models."""

import dataclasses
import json

import pytest
import torch
from sqlalchemy import select

from captcha_server.adversarial.language import padded_tokens
from captcha_server.audit import approval
from captcha_server.audit.features import FeatureReader
from captcha_server.audit.playing import Grids, best
from captcha_server.audit.records import latest_audits
from captcha_server.audit.samples import draw_sample
from captcha_server.audit.vision_language import VisionLanguageModel
from captcha_server.balance import MIN_PAIRS
from captcha_server.challenges.sites import add_site
from captcha_server.db.schema import Corpus, jobs, tiles, verdicts
from captcha_server.pool.generator import Generator
from captcha_server.pool.recipe_book import activate_recipe, active_recipe, roll_back, save_recipe
from captcha_server.pool.serving import serving
from captcha_server.pool.supplies import OWN
from captcha_server.recipes import PRESETS, vary
from captcha_server.tasks.queue import Task
from captcha_server.tasks.worker import Worker
from tests.support.pictures import artwork_files
from tests.support.pools import (
    QUICK,
    add_files,
    add_pictures,
    own_tiles,
    rows,
    stock_scenes_and_demo,
    stock_without_noise,
    use_quick_recipe,
    work_until_idle,
)
from tests.support.visits import Visit

pytestmark = pytest.mark.usefixtures("short_audits")
CPU = torch.device("cpu")


@pytest.fixture
def artwork(engine):
    add_files(engine, artwork_files(["apple", "turtle"], 6))


@pytest.fixture
def sample(engine, artwork):
    stock_without_noise(engine)
    with engine.connect() as connection:
        return draw_sample(connection, serving(connection, Corpus.OWN)[1], 12)


def served_by(engine, chosen=None):
    with engine.connect() as connection:
        return serving(connection, Corpus.OWN, chosen)[0]


def test_audit_reports_that_clean_tiles_are_solved_and_names_a_seen_model(artwork, cli, engine, monkeypatch):
    stock_without_noise(engine)
    judge = PRESETS["decoy"].judge.partition("@")[0]
    monkeypatch.setenv("CAPTCHA_SOLVERS", f"timm/efficientnet_b0.ra_in1k@96,{judge}@64")
    [report] = json.loads(cli("audit", "--json", "--vlm-sample", 0).stdout)["recipes"]
    results = {result["solver"]: result for result in report["solvers"]}
    assert results["off-the-shelf"]["rate"]["value"] > 0.9
    assert list(results["adaptive"]["categories"]) == ["apple", "turtle"]
    assert results["position"]["rate"]["low"] < report["guessing"] < 0.004
    assert [model["seen"] for model in report["models"]] == [False, False, True, True]
    with engine.connect() as connection:
        [stored] = latest_audits(connection)
    assert stored.report.strongest.rate.value > 0.9
    assert "SEEN by the recipe" in cli("audit", "--vlm-sample", 0).stdout


def test_audit_of_an_empty_pool_says_so(engine, cli):
    assert "cannot form a challenge yet" in cli("audit", fails=True).stderr


def test_a_sample_is_a_balanced_pool_of_its_own(engine):
    add_pictures(engine, dict.fromkeys("abcdefgh", 20))
    stock_without_noise(engine)
    with engine.connect() as connection:
        sample = draw_sample(connection, serving(connection, Corpus.OWN)[1], 60)
    table = Grids.drawn(sample.sources, sample.names, 10)
    assert 54 <= len(sample.jpegs) <= 60
    for question, pool in enumerate(table.asked.sum(0)):
        assert pool == 2 * (table.category == question).sum() >= 2 * MIN_PAIRS


def test_siglip_names_clean_pictures_with_no_examples(sample):
    two = dataclasses.replace(sample, clean=sample.clean[::6])
    seen = FeatureReader("google/siglip-base-patch16-224", CPU, None, sample.names).read(two, [])
    assert (seen.clean @ seen.texts.T).argmax(1).tolist() == [0, 1]


@pytest.mark.parametrize(("model", "padding"), [("siglip", 1), ("siglip2", 0)])
def test_each_siglip_gets_the_padding_that_it_was_trained_with(model, padding):
    [tokens] = padded_tokens(f"google/{model}-base-patch16-224", ["a cat"], 64)
    assert (len(tokens), set(tokens[8:].tolist())) == (64, {padding})


def test_the_vision_language_model_passes_clean_pictures(sample):
    """Each category's first picture stands for all six, since the model takes seconds over one."""
    table, firsts = Grids.drawn(sample.sources, sample.names, 200), [0, 6]
    pair = Grids(table.names, table.category[firsts], table.decoy[firsts], table.question, table.members)
    scores = VisionLanguageModel(CPU).scores(
        pair, [sample.clean[index] for index in firsts], False, lambda: None
    )
    assert best(table.cuts("in words", scores[table.category])).passed.all()


def test_near_clean_tiles_are_not_approved_and_reach_no_visitor(artwork, cli, engine, app):
    activate_recipe(engine, save_recipe(engine, "faint", vary(PRESETS["decoy"], QUICK | {"epsilon": 2})))
    assert "is not approved" in cli("generate", "--count", 12).stdout
    visit = Visit.to_new_site(engine, app)
    assert visit.ask("puzzle") == visit.ask("puzzle", sitekey="demo") == {"error": "pool-empty"}
    assert "cannot form a challenge" in cli("export", "out", fails=True).stderr


def test_a_recipe_is_not_judged_by_a_model_that_it_saw(artwork, engine, settings, monkeypatch):
    monkeypatch.setattr(approval, "MODELS", (QUICK["judge"], QUICK["surrogates"][0]))
    saved = use_quick_recipe(engine)
    stock_without_noise(engine)
    add_pictures(engine, {"dog": 1})
    with pytest.raises(Exception, match="cannot be approved: it uses all of"):
        approval.judge_recipe(Generator(engine, settings), OWN, saved)


def test_a_failed_recipe_is_given_up_while_the_old_one_serves_and_is_renewed(engine, settings):
    add_pictures(engine, {"ant": 18, "bee": 18})
    old = use_quick_recipe(engine)
    stock_without_noise(engine)
    faint = save_recipe(engine, "faint", vary(PRESETS["decoy"], QUICK | {"epsilon": 1}))
    activate_recipe(engine, faint)
    stock_scenes_and_demo(engine)
    with engine.begin() as connection:
        connection.execute(
            verdicts.delete().where(verdicts.c.recipe_id == faint.id, verdicts.c.corpus == Corpus.OWN)
        )
    with engine.begin() as connection:
        connection.execute(tiles.update().where(tiles.c.id == 1).values(showings=500))
    work_until_idle(engine, settings)
    assert served_by(engine) == old.id
    assert len(own_tiles(engine, tiles.c.recipe_id == faint.id)) == 24
    assert not rows(engine, select(tiles).where(tiles.c.showings == 500))
    assert roll_back(engine) == old == active_recipe(engine)


def test_a_site_can_have_its_own_recipe_and_a_broken_one_holds_up_no_other(engine, settings):
    add_pictures(engine, {"ant": 6, "bee": 6})
    broken = save_recipe(engine, "broken", vary(PRESETS["decoy"], {"surrogates": ["/no/such/model"]}))
    own, common = use_quick_recipe(engine, alpha=0), use_quick_recipe(engine)
    stock_scenes_and_demo(engine)
    for saved in (broken, own):
        activate_recipe(engine, saved, add_site(engine, ["example.com"])[0].sitekey)
    work_until_idle(engine, settings)
    assert [served_by(engine, chosen) for chosen in (None, own.id, broken.id)] == [
        common.id,
        own.id,
        common.id,
    ]


@pytest.mark.settings(audit_sample=6, solvers="timm/efficientnet_b0.ra_in1k@64")
def test_the_schedule_audits_again_and_approves_again_when_the_corpus_changes(artwork, engine, settings):
    use_quick_recipe(engine)
    stock_without_noise(engine)
    stock_scenes_and_demo(engine)
    work_until_idle(engine, settings)
    with engine.begin() as connection:
        connection.execute(jobs.update().values(created_at=0))
    work_until_idle(engine, settings)
    assert rows(engine, select(jobs.c.state)) == [("done",)] * 2  # One for each supply.

    add_pictures(engine, {"dog": 1})
    assert Worker(engine, settings).run(Task.ORDER_AUDITS)
    work_until_idle(engine, settings)
    with engine.connect() as connection:
        assert [audit.id for audit in latest_audits(connection)] == [3, 2]
    assert rows(engine, select(verdicts.c.passed).where(verdicts.c.corpus == Corpus.OWN)) == [
        (False,)
    ]  # These tiles have no noise.
