"""Showing samples to the solvers' models, one model at a time so that only one is in memory."""

from collections.abc import Callable, Collection, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from captcha_server.adversarial.batching import Batcher, batch_size
from captcha_server.adversarial.language import name_features
from captcha_server.adversarial.networks import Network
from captcha_server.adversarial.tensors import to_images
from captcha_server.audit.samples import Sample
from captcha_server.audit.views import FILTERS, Features, ModelFeatures
from captcha_server.recipes.schema import split_model

_pictures_at_once = partial(batch_size, cpu=4, mps=32, cuda=128, item_bytes=20 * 10**6)


def look(
    model: str,
    samples: Sequence[Sample],
    device: torch.device,
    models_dir: Path | None,
    *,
    views: Collection[str] = FILTERS,
    tick: Callable[[int], object] = lambda pictures: None,
) -> list[ModelFeatures]:
    """`tick` hears how many pictures were just done."""
    names = sorted({name for sample in samples for name in sample.names})
    texts = name_features(split_model(model)[0], names, models_dir)
    network = Network.load(model, device, models_dir)
    batcher = Batcher(f"One picture for {model}", partial(_pictures_at_once, device))
    known: dict[int, Features] = {}  # Recipes share their sources.

    def embed(pictures: Sequence[Image.Image]) -> list[Features]:
        keys = [hash(picture.tobytes()) for picture in pictures]
        if new := {key: picture for key, picture in zip(keys, pictures, strict=True) if key not in known}:
            embedded = network.embedding(to_images(list(new.values()), device))
            known.update(zip(new, embedded.cpu().numpy(), strict=True))
        return [known[key] for key in keys]

    def features(pictures: Sequence[Image.Image]) -> Features:
        rows = []
        for part in batcher.map(embed, pictures):
            rows += part
            tick(len(part))
        return np.array(rows, float)

    return [
        ModelFeatures(
            model.rpartition("/")[2],
            features(sample.clean),
            {name: features([FILTERS[name](tile) for tile in sample.tiles]) for name in views},
            None if texts is None else texts[[names.index(name) for name in sample.names]].double().numpy(),
        )
        for sample in samples
    ]
