"""Showing samples to the solvers' models, one model at a time so that only one is in memory."""

from collections.abc import Callable, Collection, Sequence
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from captcha_server.adversarial.language import name_features
from captcha_server.adversarial.networks import Network
from captcha_server.adversarial.tensors import to_images
from captcha_server.audit.samples import Sample
from captcha_server.audit.views import FILTERS, Features, Sight
from captcha_server.recipes.schema import split_model

_PICTURES_AT_ONCE = {"cpu": 4, "mps": 32, "cuda": 128}


def look(
    model: str,
    samples: Sequence[Sample],
    device: torch.device,
    models_dir: Path | None,
    *,
    views: Collection[str] = FILTERS,
    tick: Callable[[int], object] = lambda pictures: None,
) -> list[Sight]:
    """`tick` hears how many pictures were just done."""
    names = sorted({name for sample in samples for name in sample.names})
    texts = name_features(split_model(model)[0], names, models_dir)
    network, step = Network.load(model, device, models_dir), _PICTURES_AT_ONCE[device.type]
    known: dict[int, Features] = {}  # Recipes share their sources.

    def features(pictures: Sequence[Image.Image]) -> Features:
        keys = [hash(picture.tobytes()) for picture in pictures]
        for start in range(0, len(pictures), step):
            chunk = dict(zip(keys[start : start + step], pictures[start : start + step], strict=True))
            if new := {key: picture for key, picture in chunk.items() if key not in known}:
                embedded = network.embedding(to_images(list(new.values()), device))
                known.update(zip(new, embedded.cpu().numpy(), strict=True))
            tick(len(keys[start : start + step]))
        return np.array([known[key] for key in keys], float)

    return [
        Sight(
            model.rpartition("/")[2],
            features(sample.clean),
            {name: features([FILTERS[name](tile) for tile in sample.tiles]) for name in views},
            None if texts is None else texts[[names.index(name) for name in sample.names]].double().numpy(),
        )
        for sample in samples
    ]
