import io
import random
from pathlib import Path

import numpy as np
import pytest

from captcha_server.corpus.starter import render
from tests.support.smooth import picture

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


def artwork_files(categories, count):
    """Pictures that real models can tell apart."""
    return {
        f"{category}/{index}.png": encoded(image)
        for category in categories
        for index, image in enumerate(render(category, random.Random(category), count))
    }


def difference(a, b):
    return np.abs(np.asarray(a, float) - np.asarray(b, float)).mean()
