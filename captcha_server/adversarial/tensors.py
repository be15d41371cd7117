"""The engine's vocabulary, and the way between pictures and tensors."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np
import torch
from PIL import Image
from torch import Tensor

Images: TypeAlias = Tensor
"""Shaped (batch, 3, height, width), RGB in [0, 1]."""

Noise: TypeAlias = Tensor
"""What is added to Images."""

Objective: TypeAlias = Callable[[Images], Tensor]
"""One score a picture, which an attack raises."""


def gradient(objective: Objective, images: Images) -> Tensor:
    images = images.detach().requires_grad_()
    return torch.autograd.grad(objective(images).sum(), images)[0]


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
    return [Image.fromarray(picture) for picture in pixels]
