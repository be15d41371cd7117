"""Judging a tile as a visitor would receive it: after encoding."""

import io
from collections.abc import Sequence
from dataclasses import dataclass

from PIL import Image

from captcha_server.adversarial.batching import Batcher
from captcha_server.adversarial.crafting import Crafter
from captcha_server.adversarial.distances import clarity, colour_noise
from captcha_server.adversarial.heads import Labels
from captcha_server.adversarial.tensors import Images, to_images, to_pictures
from captcha_server.recipes import Recipe

CLARITY_FLOOR = 10
MAX_TILE_BYTES = 8000  # Nine of them in base64 keep a grid under 100 kB.


@dataclass(frozen=True)
class Candidate:
    jpeg: bytes
    clarity: float
    colour_noise: float
    lean: float

    def fault(self, recipe: Recipe) -> str | None:
        # Written so that a NaN fails.
        if not self.clarity >= CLARITY_FLOOR:
            return f"clarity under {CLARITY_FLOOR} dB"
        if not self.lean <= recipe.max_lean:
            return "the judge still sees the truth"
        return None


def examine(crafter: Crafter, clean: Images, crafted: Images, labels: Labels) -> list[Candidate]:
    """Encode the tiles and measure what decodes. It may share the device with the next batch's crafting."""

    def some(rows: Sequence[int]) -> list[Candidate]:
        return _examine(crafter, clean[list(rows)], crafted[list(rows)], [labels[row] for row in rows])

    parts = Batcher("Judging one tile", lambda: len(labels)).map(some, range(len(labels)))
    return [candidate for part in parts for candidate in part]


def _examine(crafter: Crafter, clean: Images, crafted: Images, labels: Labels) -> list[Candidate]:
    encoded = [encode(picture, crafter.recipe) for picture in to_pictures(crafted)]
    decoded = to_images([Image.open(io.BytesIO(jpeg)) for jpeg in encoded], clean.device)
    measures = clarity(clean, decoded), colour_noise(clean, decoded), crafter.lean(decoded, labels)
    return [Candidate(*fields) for fields in zip(encoded, *(m.tolist() for m in measures), strict=True)]


def encode(picture: Image.Image, recipe: Recipe, most_bytes: int | None = MAX_TILE_BYTES) -> bytes:
    """JPEG at the recipe's quality, or at the best below it that fits."""
    for quality in range(recipe.quality, 0, -3):
        jpeg = io.BytesIO()
        picture.save(jpeg, "JPEG", quality=quality, subsampling=recipe.subsampling, optimize=True)
        if most_bytes is None or jpeg.tell() <= most_bytes:
            break
    return jpeg.getvalue()
