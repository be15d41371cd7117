"""An admitted tile of the default recipe, against torchattack's DI-FGSM on ViT-S and ConvNeXt-T."""

import tempfile
from pathlib import Path

import torch
import torchattack

from benchmarks.peers import DEVICE, nips_pictures, stock_model
from benchmarks.ratios import in_turns, print_ratio, spread
from captcha_server.corpus.importing import import_corpus
from captcha_server.db import open_database
from captcha_server.pool.generator import Generator
from captcha_server.pool.supplies import OWN
from captcha_server.settings import Settings

BATCH, ROUNDS = 6, 4


class Ensemble(torch.nn.ModuleList):
    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return sum(model(images) for model in self) / len(self)


def tile(data: Path) -> None:
    """Our time includes planning, judging, storing and rejected tiles. Neither includes loading models."""
    models = Ensemble(
        map(stock_model, ("vit_small_patch16_224.augreg_in21k_ft_in1k", "convnext_tiny.fb_in1k"))
    )
    theirs, pictures = (
        torchattack.DIFGSM(models, device=DEVICE, eps=16 / 255, steps=15),
        nips_pictures(data, BATCH),
    )
    labels = models(pictures).argmax(1)
    with tempfile.TemporaryDirectory() as folder:
        engine = open_database(settings := Settings(data_dir=Path(folder), batch_size=BATCH))
        import_corpus(engine, data / "photos")
        generator = Generator(engine, settings)
        generator.run_batch(OWN, 100)
        contenders = {
            "ours": lambda _: generator.run_batch(OWN, 100) + generator.run_batch(OWN, 100),
            "DI-FGSM": lambda _: len(theirs(pictures, labels).cpu()),
        }
        seconds, made = in_turns(contenders, range(ROUNDS))
    each = {name: [s / n for s, n in zip(seconds[name], made[name], strict=True)] for name in contenders}
    for name, times in each.items():
        print(f"  {name:12} {spread(times)} s a tile")
    print_ratio("An admitted tile against DI-FGSM", each["DI-FGSM"], each["ours"], "1")
