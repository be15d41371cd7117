"""The real recipes on real pretrained models."""

import json
from statistics import median

import pytest
import torch
from PIL import Image

from captcha_server.adversarial.distances import clarity, colour_noise
from captcha_server.adversarial.networks import Network
from captcha_server.adversarial.tensors import to_images
from tests.support.pictures import PHOTOS, artwork_files, needs_photos
from tests.support.pools import add_files

CPU = torch.device("cpu")


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.mark.parametrize("attack", ["fgsm", "mim"])
def test_a_saved_attack_admits_tiles(attack, cli, engine):
    add_files(engine, artwork_files(["apple", "crab"], 12))
    cli("recipe", "save", "mine", "--attack", attack, "--alpha", "0.8")
    cli("recipe", "activate", "mine")
    assert "Admitted 2 tiles" in cli("generate", "--count", 2).stdout


@needs_photos
def test_default_tiles_of_photographs_are_clear_and_mislead_an_unseen_model(cli, tmp_path):
    names = ["camera", "piano"]
    for name in names:
        cli("corpus", "add", PHOTOS / name, "--category", name)
    cli("generate", "--count", 12)
    cli("export", tmp_path / "out", "--challenges", 100)
    is_first = {}
    for line in (tmp_path / "out/challenges.jsonl").read_text().splitlines():
        grid = json.loads(line)
        for place, tile in enumerate(grid["tiles"]):
            is_first[tile] = (place in grid["answer"]) == (grid["category"] == names[0])
    tiles = to_images([Image.open(tmp_path / "out" / tile) for tile in is_first], CPU)
    stems = [tile.removeprefix("tiles/").removesuffix(".jpg") for tile in is_first]
    clean = to_images([Image.open(tmp_path / f"out/clean/{stem}.png") for stem in stems], CPU)
    assert clarity(clean, tiles).min() > 15
    assert median(colour_noise(clean, tiles).tolist()) < 4

    solver = Network.load("timm/efficientnet_b0.ra_in1k", CPU)
    truth = torch.tensor(list(is_first.values()))
    features = solver.features(clean)
    first, second = features[truth].mean(0), features[~truth].mean(0)

    def right(images):
        return (((solver.features(images) - (first + second) / 2) @ (first - second) > 0) == truth).sum()

    assert right(clean) == 12
    assert right(tiles) <= 10
