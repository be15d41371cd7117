"""Showing samples to a solver's model."""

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

pictures_at_once = partial(batch_size, cpu=4, mps=32, cuda=128, item_bytes=20 * 10**6)


class FeatureReader:
    """One model, and the features of every picture that it has been shown. Recipes share their sources."""

    def __init__(
        self,
        model: str,
        device: torch.device,
        models_dir: Path | None,
        names: Collection[str] = (),
        tick: Callable[[int], object] = lambda pictures: None,
    ) -> None:
        """A language-image model is also told the `names`. `tick` hears how many pictures were just done."""
        self._model, self._device, self._tick = model, device, tick
        self._names = sorted(names)
        self._texts = name_features(split_model(model)[0], self._names, models_dir) if names else None
        self._network = Network.load(model, device, models_dir)
        self._batcher = Batcher(f"One picture for {model}", partial(pictures_at_once, device))
        self._known: dict[int, Features] = {}

    def read(self, sample: Sample, views: Collection[str] = FILTERS) -> ModelFeatures:
        texts = None
        if self._texts is not None:
            texts = self._texts[[self._names.index(name) for name in sample.names]].double().numpy()
        served = {name: self._features([FILTERS[name](tile) for tile in sample.tiles]) for name in views}
        return ModelFeatures(self._model.rpartition("/")[2], self._features(sample.clean), served, texts)

    def _features(self, pictures: Sequence[Image.Image]) -> Features:
        return np.array([row for part in self._batcher.map(self._embed, pictures) for row in part], float)

    def _embed(self, pictures: Sequence[Image.Image]) -> list[Features]:
        keys = [hash(picture.tobytes()) for picture in pictures]
        if new := {
            key: picture for key, picture in zip(keys, pictures, strict=True) if key not in self._known
        }:
            embedded = self._network.embedding(to_images(list(new.values()), self._device))
            self._known.update(zip(new, embedded.cpu().numpy(), strict=True))
        self._tick(len(pictures))
        return [self._known[key] for key in keys]
