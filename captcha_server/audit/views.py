"""What solvers make of pictures before they score them: filters, features, and scores by category."""

import io
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageFilter, ImageOps

from captcha_server.audit.playing import Indices, Scores

PLAIN, BLURRED = "as served", "blurred"
Features = NDArray[np.float64]
"""A unit row for each source."""


def _recompressed(picture: Image.Image) -> Image.Image:
    jpeg = io.BytesIO()
    picture.save(jpeg, "JPEG", quality=40)
    return Image.open(jpeg)


FILTERS: dict[str, Callable[[Image.Image], Image.Image]] = {
    PLAIN: lambda picture: picture,
    "median filter": lambda picture: picture.filter(ImageFilter.MedianFilter(3)),
    "half size": lambda picture: picture.reduce(2),
    BLURRED: lambda picture: picture.filter(ImageFilter.GaussianBlur(1.5)),
    "JPEG 40": _recompressed,
    "centre crop": lambda picture: ImageOps.crop(picture, picture.width // 10),
}


@dataclass(frozen=True)
class ModelFeatures:
    """One model's features of a sample."""

    model: str
    clean: Features
    views: Mapping[str, Features]
    """Of the tiles, by filter."""
    texts: Features | None = None
    """Of the categories' names, from a language-image model."""

    def without_noise(self) -> ModelFeatures:
        return ModelFeatures(self.model, self.clean, {PLAIN: self.clean}, self.texts)

    def scores(self, category: Indices) -> dict[str, dict[str, Scores]]:
        """By head, then by filter."""
        heads = {
            f"{self.model} by class means": {
                name: class_mean_scores(features, self.clean, category)
                for name, features in self.views.items()
            }
        }
        if self.texts is not None:
            heads[f"{self.model} zero-shot"] = {
                name: features @ self.texts.T for name, features in self.views.items()
            }
        return heads


def class_mean_scores(features: Features, clean: Features, category: Indices) -> Scores:
    """The cosine to each category's clean sources. A tile's own source is left out, as no solver has it."""
    sums = np.eye(category.max() + 1)[category].T @ clean
    scores: Scores = features @ unit(sums).T
    scores[np.arange(len(category)), category] = (features * unit(sums[category] - clean)).sum(1)
    return scores


def coarse_features(clean: Sequence[Image.Image], tiles: Sequence[Image.Image]) -> list[ModelFeatures]:
    """Colour and layout, which noise does not hide and which need no network."""
    models = []
    for name, describe in (("8x8 thumbnails", thumbnails), ("colour histograms", _histograms)):
        sources, served = describe(clean), describe(tiles)
        models.append(
            ModelFeatures(name, unit(sources - sources.mean(0)), {PLAIN: unit(served - served.mean(0))})
        )
    return models


def thumbnails(pictures: Sequence[Image.Image], side: int = 8) -> Features:
    small = [picture.resize((side, side), Image.Resampling.BOX) for picture in pictures]
    return np.array(small, float).reshape(len(pictures), -1)


def _histograms(pictures: Sequence[Image.Image]) -> Features:
    bins = [(np.asarray(picture) // 64) @ [16, 4, 1] for picture in pictures]
    roots: Features = np.sqrt([np.bincount(pixels.ravel(), minlength=64) for pixels in bins])
    return roots


def unit(rows: Features) -> Features:
    scaled: Features = rows / np.linalg.norm(rows, axis=1, keepdims=True).clip(1e-12)
    return scaled
