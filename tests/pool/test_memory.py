"""Every job that runs a model survives running out of memory."""

import json

import msgspec
import pytest
import torch
from sqlalchemy import select

from captcha_server.adversarial.backbones import Backbone
from captcha_server.adversarial.classifiers import Classifier
from captcha_server.audit.approval import judge_recipe
from captcha_server.db.schema import sources, verdicts
from captcha_server.db.study_tables import stimuli
from captcha_server.lab import previews
from captcha_server.operations.doctor import check_device
from captcha_server.pool.generator import Generator, JobContext
from captcha_server.pool.recipe_book import active_recipe
from captcha_server.pool.supplies import OWN
from tests.support.pictures import encoded, picture, write_files
from tests.support.pools import add_pictures, rows, stock_without_noise, use_quick_recipe
from tests.support.studies import open_study, set_pictures_aside


@pytest.fixture(autouse=True)
def room_for_one_picture(monkeypatch):
    """Models really fail to allocate for more than one picture, except while they are being tuned."""
    standardised, refused = Backbone.standardised, []

    def allocate_for(images):
        if len(images) > 1:
            refused.append(len(images))
            torch.empty(2**60, dtype=torch.uint8)

    def cramped(backbone, images):
        allocate_for(images)
        return standardised(backbone, images)

    def cramped_classifier(classifier, images, forward=Classifier.forward):
        allocate_for(images)
        return forward(classifier, images)

    monkeypatch.setattr("captcha_server.adversarial.kernels.have_bfloat16", lambda: False)
    monkeypatch.setattr(Backbone, "standardised", cramped)
    monkeypatch.setattr(Classifier, "forward", cramped_classifier)
    yield
    assert refused


@pytest.fixture
def context(engine, settings):
    add_pictures(engine, {"ant": 6, "bee": 6})
    use_quick_recipe(engine)
    return JobContext(engine, settings, Generator(engine, settings), lambda *_: None)


def test_approval_and_an_audit(short_audits, context, engine, settings, cli, monkeypatch):
    stock_without_noise(engine)
    with engine.begin() as connection:
        connection.execute(verdicts.delete())
    assert judge_recipe(context.generator, OWN, active_recipe(engine)).sources == 12
    monkeypatch.setenv("CAPTCHA_SOLVERS", "timm/efficientnet_b0.ra_in1k@64")
    [report] = json.loads(cli("audit", "--json", "--vlm-sample", 0).stdout)["recipes"]
    assert report["sources"] == 12


@pytest.mark.slow
def test_a_sweep_which_leaves_the_stocking_batch_alone(context, engine, monkeypatch):
    monkeypatch.setattr(previews, "ALPHAS", (0.5,))
    monkeypatch.setattr(previews, "MODELS", ("timm/efficientnet_b0.ra_in1k@64",))
    recipe = active_recipe(engine).recipe
    assert len(previews.Preview(context, msgspec.to_builtins(recipe), 0).sweep()["rows"]) == 1
    assert context.generator.maker.batcher(recipe).size == 6


def test_stimuli(engine, settings):
    set_pictures_aside(engine, {"ant": 8, "bee": 8})
    study = open_study(engine, settings, trials=4, practice=0, checks=0)
    assert len(rows(engine, select(stimuli))) == 2 * (len(study.plan.items) + len(study.plan.extras))


def test_suggestions(engine, cli, tmp_path):
    loose = write_files(tmp_path / "loose", {f"{seed}.png": encoded(picture(seed)) for seed in range(2)})
    cli("corpus", "suggest", loose, "--categories", "ant,bee")
    assert [confidence > 0 for (confidence,) in rows(engine, select(sources.c.confidence))] == [True, True]


def test_doctor(context, engine, settings):
    assert "tiles a second" in check_device(engine, settings)


def test_perturb(cli, tmp_path):
    write_files(tmp_path, {f"{seed}.png": encoded(picture(seed)) for seed in range(2)})
    cli(
        "perturb",
        *tmp_path.glob("*.png"),
        "--out",
        tmp_path / "out",
        "--model",
        "resnet18",
        "--attack",
        "fgsm",
    )
    assert len(list((tmp_path / "out").iterdir())) == 2
