"""Solvers that a bot's author could train with our own generator. Importing this imports torch."""

from collections.abc import Callable, Collection, Iterator, Sequence
from itertools import batched

import numpy as np
import torch
from PIL import Image

from captcha_server.adversarial.batching import Batcher
from captcha_server.adversarial.fine_tuning import OrderNetwork, Training, finished_tiles, rough_scenes
from captcha_server.adversarial.tensors import to_images
from captcha_server.audit.features import pictures_at_once
from captcha_server.audit.model_solvers import filtered
from captcha_server.audit.playing import Grids, Play, Scores
from captcha_server.audit.views import FILTERS
from captcha_server.pool.own_surrogates import SOLVER, newest_file, save_round
from captcha_server.pool.tile_maker import TileMaker
from captcha_server.recipes import Recipe
from captcha_server.scenes.bank import CutOutBank
from captcha_server.scenes.names import OBJECTS
from captcha_server.settings import Settings
lazy from captcha_server.scenes.rendering import render_all

SOLVERS = {
    "timm/resnet18.a1_in1k@128": 21_000,
    "timm/convnext_tiny.fb_in1k@128": 7_000,
    "timm/efficientnet_b0.ra_in1k@128": 34_000,
}
"""Each with as many scenes as two cores with AVX2 can teach it in ten minutes. A count, unlike a time,
gives the same solver on every machine. No default recipe has a surrogate of the last one's family."""
CEILING_TILES = 5000

type Progress = Callable[[float], object]


def train_solvers(settings: Settings, device: torch.device, progress: Progress) -> None:
    """Train those that this install lacks, on cut-outs of their own. They serve every later audit."""
    if missing := [model for model in SOLVERS if not newest_file(settings, SOLVER, model)]:
        bank = CutOutBank(lambda: torch.from_numpy(render_all()), device)
        bank.fill()
    for index, model in enumerate(missing):
        network = OrderNetwork(model, len(OBJECTS), settings.models_dir)
        training = Training(network, rough_scenes(bank, network.side), SOLVERS[model], device)
        for share in _steps(training):
            progress((index + share) / len(missing))
        save_round(settings, SOLVER, model, training)


def trained_solvers(settings: Settings, device: torch.device) -> Iterator[OrderNetwork]:
    for model in SOLVERS:
        if file := newest_file(settings, SOLVER, model):
            yield file.load(settings).to(device)


def ceiling_solver(settings: Settings, maker: TileMaker, recipe: Recipe, progress: Progress) -> OrderNetwork:
    """The first solver, trained further on tiles of the recipe as they would be served."""
    labelled: list[tuple[bytes, int, int]] = []
    pairs = maker.scene_models.bank.random_pairs(CEILING_TILES).tolist()
    for some in batched(pairs, maker.batcher(recipe).size * maker.batches_a_claim, strict=False):
        made = maker.make(recipe, maker.fresh_scenes, {key: (a, b) for key, (a, b) in enumerate(some)})
        labelled += [(candidate.jpeg, some[key][0], some[key][1]) for key, candidate in made.items()]
        progress(0.8 * len(labelled) / CEILING_TILES)
    network = next(trained_solvers(settings, maker.device))
    examples = finished_tiles(labelled, maker.device)
    for share in _steps(Training(network, examples, next(iter(SOLVERS.values())), maker.device)):
        progress(0.8 + 0.2 * share)
    return network.eval().requires_grad_(False)


def plays(
    network: OrderNetwork, grids: Grids, tiles: Sequence[Image.Image], views: Collection[str] = FILTERS
) -> Iterator[Play]:
    name = network.name.rpartition("/")[2]
    scores = {
        view: _frontness(network, grids.names, [FILTERS[view](tile) for tile in tiles]) for view in views
    }
    yield from filtered(grids, name, scores)
    for view, odds in scores.items():
        in_front = odds[grids.members, grids.question[:, None]] > 0
        yield Play(f"{name}, {view}, by its own choice", grids.graded(in_front))
        yield Play(f"{name}, {view}, against its own choice", grids.graded(~in_front))


def _frontness(network: OrderNetwork, names: Sequence[str], pictures: Sequence[Image.Image]) -> Scores:
    device, columns = network.head.weight.device, [OBJECTS.index(name) for name in names]
    batcher = Batcher(f"One picture for {network.name}", lambda: pictures_at_once(device))
    parts = batcher.map(lambda some: network.frontness(to_images(some, device)).cpu(), pictures)
    return np.asarray(torch.cat(list(parts))[:, columns], float)


def _steps(training: Training) -> Iterator[float]:
    batcher = Batcher(f"Fine-tuning {training.network.name}")
    while training.share_done < 1:
        batcher.run(training.step)
        yield training.share_done
