"""Steps that shape noise for the eye. They wrap the objective, so they compose with any attack."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.nn.functional import pad

from captcha_server.adversarial.distances import contrast
from captcha_server.adversarial.filters import luma
from captcha_server.adversarial.tensors import Images, Noise, Objective

Shaping = Callable[[Noise], Noise]


def chroma_scaling(alpha: float) -> Shaping:
    """Aksoy and Temizel: scale U and V by alpha. YUV is linear in RGB, so no conversion is needed."""
    return lambda noise: alpha * noise + (1 - alpha) * luma(noise)


def gaussian_mask(images: Images, sigma: float) -> Shaping:
    """Aksoy and Temizel: fade the noise towards the edges. The peak is 1, and sigma is in sides."""
    rows, columns = (
        (torch.arange(size, device=images.device) + 0.5) / size - 0.5 for size in images.shape[-2:]
    )
    mask = torch.exp(-(rows[:, None] ** 2 + columns**2) / (2 * sigma**2))
    return lambda noise: mask * noise


def sensitivity_map(images: Images) -> Tensor:
    """Luo et al.: 1 / SD over each 3x3 neighbourhood, floored so that flat regions stay finite."""
    windows = pad(images, (1, 1, 1, 1), mode="replicate").unfold(2, 3, 1).unfold(3, 3, 1)
    return 1 / windows.std((-2, -1), correction=0).clamp_min(1 / 255)


def sensitivity_mask(images: Images, strength: float) -> Shaping:
    """Weaken the noise wherever the picture is flatter than its own average."""
    busyness = 1 / sensitivity_map(images).mean(1, keepdim=True)
    mask = (busyness / busyness.mean((1, 2, 3), keepdim=True)).clamp(max=1) ** strength
    return lambda noise: mask * noise


def clarity_budget(images: Images, decibels: float) -> Shaping:
    """Scale each picture's noise down to a clarity, so that the budget follows the source's contrast."""
    budget = contrast(images) * 10 ** (-decibels / 20)

    def within_budget(noise: Noise) -> Noise:
        spent = contrast((images + noise.detach()).clamp(0, 1) - images)
        return noise * (budget / spent.clamp_min(1e-9)).clamp(max=1)

    return within_budget


def add_shaped(images: Images, noise: Noise, steps: Sequence[Shaping]) -> Images:
    for step in steps:
        noise = step(noise)
    return (images + noise).clamp(0, 1)


def shaped(objective: Objective, images: Images, steps: Sequence[Shaping]) -> Objective:
    """The objective as it is once noise has been shaped, which puts the shaping inside the gradient."""
    return lambda attacked: objective(add_shaped(images, attacked - images, steps))
