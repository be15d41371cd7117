"""An admitted tile of the default recipe, against torchattack's DI-FGSM on ViT-S and ConvNeXt-T.

Our time includes rendering, planning, judging, storing and rejected tiles. Neither includes loading models.
"""

import tempfile
import time
from pathlib import Path
from types import SimpleNamespace

import torch
import torchattack

from benchmarks.device import Ensemble
from benchmarks.peers import DEVICE, nips_pictures, stock_model
from benchmarks.ratios import in_turns, print_ratio, spread
from captcha_server.corpus.importing import import_corpus
from captcha_server.db import open_database
from captcha_server.pool.generator import Generator
from captcha_server.pool.supplies import OWN, SCENES, Supply
from captcha_server.pool.tuner import Tuner
from captcha_server.settings import Settings

PEERS_BATCH, ROUNDS = 4, 3


def tile(data: Path) -> None:
    with tempfile.TemporaryDirectory() as folder:
        # Own surrogates take as long to ask however little they were trained.
        engine = open_database(settings := Settings(data_dir=Path(folder), tuning_scenes=32))
        import_corpus(engine, data / "photos")
        tuner = Tuner(generator := Generator(engine, settings))
        for model in tuner.due():
            tuner.train(model, lambda _: None)
        contenders = {
            "scene": lambda _: admitted(generator, SCENES, 48),
            "photograph": lambda _: admitted(generator, OWN, 6),
            "DI-FGSM": di_fgsm(data),
        }
        for supply in (SCENES, OWN):
            generator.run_batch(supply, 2)
        seconds, made = in_turns(contenders, range(ROUNDS))
    each = {name: [s / n for s, n in zip(seconds[name], made[name], strict=True)] for name in contenders}
    for name, times in each.items():
        print(f"  {name:12} {spread(times)} s a tile")
    print_ratio("An admitted scene against DI-FGSM", each["DI-FGSM"], each["scene"], "10, or 5 with AVX2")
    print_ratio("An admitted photograph against DI-FGSM", each["DI-FGSM"], each["photograph"], "3")


def around_crafting(_: Path) -> None:
    """All of a scene but its noise, on one core. It bounds what a GPU can give."""
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as folder:
        engine = open_database(settings := Settings(data_dir=Path(folder), device="cpu", batch_size=32))
        generator = Generator(engine, settings)
        generator.maker.fresh_scenes.crafter = lambda recipe, *_: SimpleNamespace(
            recipe=recipe.for_scenes(),
            craft=lambda clean, *_: clean,
            lean=lambda clean, *_: torch.zeros(len(clean)),
        )
        admitted(generator, SCENES, 12)
        rates = []
        for _round in range(ROUNDS):
            started = time.process_time()
            generator.maker.scene_models.bank.renew()  # As often as a CPU does: once in 144 scenes.
            rates.append(admitted(generator, SCENES, 144) / (time.process_time() - started))
    print(f"Rendering, composing, encoding and storing: {spread(rates, 0)} tiles a CPU second. Target: 25.")


def admitted(generator: Generator, supply: Supply, least: int) -> int:
    made = 0
    while made < least:
        made += generator.run_batch(supply, 1000)
    return made


def di_fgsm(data: Path):
    models = Ensemble(
        map(stock_model, ("vit_small_patch16_224.augreg_in21k_ft_in1k", "convnext_tiny.fb_in1k"))
    )
    attack = torchattack.DIFGSM(models, device=DEVICE, eps=16 / 255, steps=15)
    pictures = nips_pictures(data, PEERS_BATCH)
    labels = models(pictures).argmax(1)
    return lambda _: len(attack(pictures, labels).cpu())
