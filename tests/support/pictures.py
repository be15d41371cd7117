import io
from pathlib import Path

import numpy as np
import pytest
lazy import torch

from tests.support.smooth import picture
lazy from captcha_server.adversarial.tensors import to_pictures
lazy from captcha_server.scenes import composing, rendering

PHOTOS = Path(__file__).parents[3] / "shared" / "data" / "photos"
needs_photos = pytest.mark.skipif(not PHOTOS.is_dir(), reason="../shared/data/photos is absent")


def encoded(image, kind="PNG", **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def write_files(root, files):
    for name, data in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(data)
    return root


def corpus_files(counts, first=0):
    return {
        f"{category}/{index}.png": encoded(picture([index, *category.encode()]))
        for category, count in counts.items()
        for index in range(first, first + count)
    }


def artwork(name, count):
    """Pictures of one of the scenes' objects by itself."""
    rng = np.random.default_rng(list(name.encode()))
    cut_outs = torch.from_numpy(np.stack([rendering.render(name, rng) for _ in range(min(count, 6))]))
    objects, generator = torch.zeros(count, dtype=torch.long), torch.Generator().manual_seed(len(name))
    return to_pictures(composing.alone(cut_outs.permute(0, 3, 1, 2)[None], objects, generator, 128))


def artwork_files(categories, count):
    """Pictures that real models can tell apart."""
    return {
        f"{category}/{index}.png": encoded(image)
        for category in categories
        for index, image in enumerate(artwork(category, count))
    }


def difference(a, b):
    return np.abs(np.asarray(a, float) - np.asarray(b, float)).mean()
