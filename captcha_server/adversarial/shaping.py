"""Steps that shape noise for the eye. They wrap the objective, so they compose with any attack."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from captcha_server.adversarial.distances import contrast, sensitivity_map
from captcha_server.adversarial.filters import from_yuv, luma, to_yuv
from captcha_server.adversarial.tensors import Images, Noise, Objective, clipped
from captcha_server.recipes.schema import Shaping

Step = Callable[[Noise], Noise]


def chroma_scaling(alpha: float) -> Step:
    """Aksoy and Temizel: scale U and V by alpha. YUV is linear in RGB, so no conversion is needed."""
    return lambda noise: alpha * noise + (1 - alpha) * luma(noise)


def gaussian_mask(images: Images, sigma: float, centres: Tensor | None = None) -> Step:
    """Aksoy and Temizel: fade the noise away from the middle, or from each picture's (row, column).

    The peak is 1. Sigma and the centres are in sides.
    """
    centres = images.new_full((1, 2), 0.5) if centres is None else centres
    rows, columns = (
        (torch.arange(size, device=images.device) + 0.5) / size - centres[:, axis, None]
        for axis, size in enumerate(images.shape[-2:])
    )
    mask = torch.exp(-(rows[:, None, :, None] ** 2 + columns[:, None, None] ** 2) / (2 * sigma**2))
    return lambda noise: mask * noise


def sensitivity_mask(images: Images, strength: float) -> Step:
    """Weaken the noise wherever the picture is flatter than its own average."""
    busyness = 1 / sensitivity_map(images).mean(1, keepdim=True)
    mask = (busyness / busyness.mean((1, 2, 3), keepdim=True)).clamp(max=1) ** strength
    return lambda noise: mask * noise


def clarity_budget(images: Images, decibels: float) -> Step:
    """Scale each picture's noise down to a clarity, so that the budget follows the source's contrast."""
    budget = contrast(images) * 10 ** (-decibels / 20)

    def within_budget(noise: Noise) -> Noise:
        spent = contrast((images + noise.detach()).clamp(0, 1) - images)
        return noise * (budget / spent.clamp_min(1e-9)).clamp(max=1)

    return within_budget


def add_shaped(images: Images, noise: Noise, steps: Sequence[Step]) -> Images:
    for step in steps:
        noise = step(noise)
    return clipped(images + noise)


def shaped(
    objective: Objective, images: Images, steps: Sequence[Step], origin: Images | None = None
) -> Objective:
    """The objective as it is once noise has been shaped, which puts the shaping inside the gradient."""
    start = images if origin is None else origin
    return lambda attacked: objective(add_shaped(images, attacked - start, steps))


@dataclass(frozen=True)
class Shape:
    """The papers' steps for one batch, from noise in the attack's colour space to shaped noise in RGB."""

    alpha: float
    mask: Tensor
    yuv: bool

    @classmethod
    def of(cls, shaping: Shaping, images: Images, centres: Callable[[], Tensor]) -> Self:
        mask = torch.ones_like(images[:, :1])
        if shaping.mask:
            mask = gaussian_mask(images, shaping.mask, centres() if shaping.centre == "activation" else None)(
                mask
            )
        if shaping.sensitivity:
            mask = sensitivity_mask(images, shaping.sensitivity)(mask)
        return cls(shaping.alpha, mask, shaping.space == "yuv" and images.shape[1] == 3)

    def __getitem__(self, rows: Tensor) -> Self:
        return replace(self, mask=self.mask[rows])

    def __call__(self, noise: Noise) -> Noise:
        noise = self.to_rgb(noise)
        return self.mask * (noise if self.alpha == 1 else chroma_scaling(self.alpha)(noise))

    def origin(self, images: Images) -> Images:
        """The pictures as the attack sees them. U and V are lifted by a half, into [0, 1]."""
        return to_yuv(images) + images.new_tensor([0, 0.5, 0.5]).view(3, 1, 1) if self.yuv else images

    def to_rgb(self, noise: Noise) -> Noise:
        return from_yuv(noise) if self.yuv else noise
