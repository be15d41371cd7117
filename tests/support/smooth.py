"""A test picture that needs nothing of the server, so that the engine's tests can use it on a GPU machine."""

import numpy as np
from PIL import Image


def picture(seed, size=(160, 120)):
    """A smooth picture that differs for every seed and has no symmetry."""
    blocks = np.random.default_rng(seed).integers(30, 226, (4, 5, 3), dtype=np.uint8)
    return Image.fromarray(blocks).resize(size, Image.Resampling.BICUBIC)
