"""Judging a tile as a visitor would receive it: after encoding."""

import io
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

from PIL import Image
from torch import Tensor

from captcha_server.adversarial.batching import Batcher
from captcha_server.adversarial.distances import clarity, colour_noise
from captcha_server.adversarial.tensors import Images, to_images, to_pictures
from captcha_server.recipes import Recipe

CLARITY_FLOOR = 10
MAX_TILE_BYTES = 8000  # Nine of them in base64 keep a grid under 100 kB.

_ENCODERS = ThreadPoolExecutor()  # Pillow's codecs release the interpreter lock.


class AnyCrafter(Protocol):
    """What crafts one supply's pictures. Only it knows what its labels hold."""

    recipe: Recipe

    def craft(self, clean: Images, labels: Sequence[Any], pause: Callable[[], object]) -> Images: ...

    def lean(self, clean: Images, tiles: Images, labels: Sequence[Any]) -> Tensor: ...


@dataclass(frozen=True)
class Candidate:
    clean: Image.Image
    jpeg: bytes
    clarity: float
    colour_noise: float
    lean: float
    fault: str | None
    """Why it cannot be admitted."""

    @property
    def measures(self) -> dict[str, float]:
        return {"clarity": self.clarity, "colour_noise": self.colour_noise, "lean": self.lean}


def examine(crafter: AnyCrafter, clean: Images, crafted: Images, labels: Sequence[Any]) -> list[Candidate]:
    """Encode the tiles and measure what decodes. It may share the device with the next batch's crafting."""

    def some(rows: Sequence[int]) -> list[Candidate]:
        return _examine(crafter, clean[list(rows)], crafted[list(rows)], [labels[row] for row in rows])

    parts = Batcher("Judging one tile", lambda: len(labels)).map(some, range(len(labels)))
    return [candidate for part in parts for candidate in part]


def _examine(crafter: AnyCrafter, clean: Images, crafted: Images, labels: Sequence[Any]) -> list[Candidate]:
    jpegs = list(_ENCODERS.map(partial(encode, recipe=crafter.recipe), to_pictures(crafted)))
    tiles = to_images(list(_ENCODERS.map(decode, jpegs)), clean.device)
    measures = clarity(clean, tiles), colour_noise(clean, tiles), crafter.lean(clean, tiles, labels)
    rows = zip(to_pictures(clean), jpegs, *(measure.tolist() for measure in measures), strict=True)
    return [
        Candidate(picture, jpeg, decibels, colour, lean, _fault(crafter.recipe, decibels, lean))
        for picture, jpeg, decibels, colour, lean in rows
    ]


def _fault(recipe: Recipe, decibels: float, lean: float) -> str | None:
    # Written so that a NaN fails.
    if not decibels >= CLARITY_FLOOR:
        return "the noise makes it too hard to see"
    if not lean <= recipe.max_lean:
        return "a model still recognises it"
    return None


def encode(picture: Image.Image, recipe: Recipe, most_bytes: int | None = MAX_TILE_BYTES) -> bytes:
    """JPEG at the recipe's quality, or at the best below it that fits."""
    for quality in range(recipe.quality, 0, -3):
        jpeg = io.BytesIO()
        picture.save(jpeg, "JPEG", quality=quality, subsampling=recipe.subsampling, optimize=True)
        if most_bytes is None or jpeg.tell() <= most_bytes:
            break
    return jpeg.getvalue()


def decode(file: bytes) -> Image.Image:
    return Image.open(io.BytesIO(file)).convert("RGB")
