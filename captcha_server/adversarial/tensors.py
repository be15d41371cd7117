"""The engine's vocabulary, and the way between pictures and tensors."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from PIL import Image
from torch import Tensor

type Images = Tensor
"""Shaped (batch, 3, height, width), RGB in [0, 1]."""

type Noise = Tensor
"""What is added to Images."""

type Objective = Callable[[Images], Tensor]
"""One score a picture, which an attack raises."""


@torch.enable_grad()
def score_and_gradient(objective: Objective, images: Images) -> tuple[Tensor, Tensor]:
    images = images.detach().requires_grad_()
    score = objective(images)
    return score.detach(), torch.autograd.grad(score.sum(), images)[0]


def gradient(objective: Objective, images: Images) -> Tensor:
    return score_and_gradient(objective, images)[1]


def straight_through(smooth: Tensor, exact: Tensor) -> Tensor:
    """The values of `exact` with the gradient of `smooth`."""
    return exact.detach() + (smooth - smooth.detach())


def clipped(images: Images) -> Images:
    """Into [0, 1]. Black and white keep their gradient, which `clamp` would take, so they can be attacked."""
    inside = images.detach().clamp(0, 1)
    return straight_through(images, inside).where((images - inside).abs() < 1e-6, inside)


def rounded(images: Images) -> Images:
    """As saved in 8 bits."""
    return (images * 255).round() / 255


def box(images: Images, epsilon: float) -> tuple[Noise, Noise]:
    """The lowest and highest noise that keeps within epsilon and within [0, 1]."""
    return (-images).clamp_min(-epsilon), (1 - images).clamp_max(epsilon)


def each(values: Tensor) -> Tensor:
    """One value a picture, shaped to broadcast against the batch."""
    return values.view(-1, 1, 1, 1)


def dot(a: Tensor, b: Tensor) -> Tensor:
    return (a * b).sum((1, 2, 3), keepdim=True)


def l2(noise: Noise) -> Tensor:
    return dot(noise, noise).sqrt().flatten()


def largest(scores: Tensor, count: int) -> Tensor:
    """Marks each picture's `count` largest scores, of those that are positive."""
    flat = scores.flatten(1)
    top, places = flat.topk(min(count, flat.shape[1]), sorted=False)
    return torch.zeros_like(flat, dtype=torch.bool).scatter(1, places, top > 0).view(scores.shape)


def rms(images: Tensor) -> Tensor:
    """Each picture's root mean square, shaped to broadcast against the batch."""
    return images.square().mean((1, 2, 3), keepdim=True).sqrt()


def l1_normalised(images: Tensor) -> Tensor:
    return images / images.abs().mean((1, 2, 3), keepdim=True).clamp_min(1e-30)


def to_images(pictures: Sequence[Image.Image], device: torch.device) -> Images:
    pixels = torch.from_numpy(np.stack([np.asarray(picture.convert("RGB")) for picture in pictures]))
    return pixels.to(device).permute(0, 3, 1, 2).contiguous() / 255


def to_pictures(images: Images) -> list[Image.Image]:
    pixels = (images * 255).round().byte().permute(0, 2, 3, 1).cpu().numpy()
    return [Image.fromarray(picture) for picture in (pixels[..., 0] if images.shape[1] == 1 else pixels)]
