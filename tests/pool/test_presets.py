"""The real recipes on real pretrained models."""

import json
from statistics import median

import pytest
import torch
from PIL import Image
from sqlalchemy import func, select

from captcha_server.adversarial.distances import clarity, colour_noise
from captcha_server.adversarial.networks import Network
from captcha_server.adversarial.tensors import to_images
from captcha_server.db.schema import tiles
from captcha_server.pool.recipe_book import active_recipe
from captcha_server.recipes import PRESETS
from tests.support.pictures import PHOTOS, artwork_files, needs_photos
from tests.support.pools import add_files, approve_untried, rows
from tests.support.visits import passes_a_challenge

SMALL_MODELS = ["--surrogates", "timm/resnet18.a1_in1k@64", "--judge", "timm/resnet50.a1_in1k@64"]
CPU = torch.device("cpu")


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(scope="module")
def artwork():
    return artwork_files(["apple", "turtle"], 12)


@pytest.mark.parametrize("attack", [name for name, recipe in PRESETS.items() if not recipe.least])
def test_a_preset_admits_tiles_that_make_a_challenge(attack, artwork, cli, engine, settings):
    """The attack, its shaping and the bar for admission are the preset's. Smaller models keep this quick."""
    add_files(engine, artwork)
    # One step on one small model cannot hide objects this bold, so FGSM has only to lessen the judge's lean.
    bar = 0.95 if attack == "fgsm" else PRESETS[attack].max_lean
    cli("recipe", "save", "mine", "--attack", attack, "--max-lean", bar, "--activate", *SMALL_MODELS)
    cli("generate", "--count", 12)
    assert rows(engine, select(func.max(tiles.c.lean)))[0][0] <= bar
    approve_untried(engine, active_recipe(engine).id)
    assert passes_a_challenge(engine, settings)


@pytest.mark.parametrize("attack", ["minimal", "fgsm"])
def test_a_least_noise_recipe_makes_fainter_tiles_than_its_budget_allows(attack, artwork, cli, engine):
    add_files(engine, artwork)
    lenient = ["--least", "--max-lean", 4, "--activate", *SMALL_MODELS]
    cli("recipe", "save", "faint", "--attack", attack, *lenient)
    cli("generate", "--count", 4)
    assert rows(engine, select(func.max(tiles.c.clarity)))[0][0] > PRESETS[attack].clarity + 3


@needs_photos
@pytest.mark.slow
def test_default_tiles_of_photographs_are_clear_and_mislead_an_unseen_model(cli, tmp_path):
    names = ["camera", "piano"]
    for name in names:
        cli("corpus", "add", PHOTOS / name, "--category", name)
    assert "is approved" in cli("generate", "--count", 12).stdout
    cli("export", tmp_path / "out", "--challenges", 100)
    is_first = {}
    for line in (tmp_path / "out/challenges.jsonl").read_text().splitlines():
        grid = json.loads(line)
        for place, tile in enumerate(grid["tiles"]):
            is_first[tile] = (place in grid["answer"]) == (grid["category"] == names[0])
    served = to_images([Image.open(tmp_path / "out" / tile) for tile in is_first], CPU)
    stems = [tile.removeprefix("tiles/").removesuffix(".jpg") for tile in is_first]
    clean = to_images([Image.open(tmp_path / f"out/clean/{stem}.png") for stem in stems], CPU)
    assert clarity(clean, served).min() > 15
    assert median(colour_noise(clean, served).tolist()) < 4

    solver = Network.load("timm/efficientnet_b0.ra_in1k", CPU)
    truth = torch.tensor(list(is_first.values()))
    features = solver.features(clean)
    first, second = features[truth].mean(0), features[~truth].mean(0)

    def right(images):
        return (((solver.features(images) - (first + second) / 2) @ (first - second) > 0) == truth).sum()

    assert right(clean) == 12
    assert right(served) <= 10
