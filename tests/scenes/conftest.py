import numpy as np
import pytest
import torch

from captcha_server.scenes.names import OBJECTS
from captcha_server.scenes.rendering import render


@pytest.fixture(scope="session")
def cut_outs():
    """Three cut-outs of every object."""
    rng = np.random.default_rng(0)
    rendered = np.array([[render(name, rng) for _ in range(3)] for name in OBJECTS])
    return torch.from_numpy(rendered).permute(0, 1, 4, 2, 3).contiguous()
