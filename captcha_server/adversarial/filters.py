"""Linear filters. They are matrix products, which are quick and differentiable on every device."""

import math

import torch
from torch import Tensor

from captcha_server.adversarial.tensors import Images

_STRIP = 256


def luma(images: Images) -> Tensor:
    """BT.601. A grey picture is its own."""
    if images.shape[1] == 1:
        return images
    red, green, blue = images.chunk(3, dim=1)
    return 0.299 * red + 0.587 * green + 0.114 * blue


def chroma(images: Images) -> Tensor:
    """BT.601 Cb and Cr, centred on zero."""
    red, _, blue = (images - luma(images)).chunk(3, dim=1)
    return torch.cat([blue / 1.772, red / 1.402], dim=1)


def to_yuv(images: Images) -> Tensor:
    return torch.cat([luma(images), chroma(images)], dim=1)


def from_yuv(planes: Tensor) -> Images:
    y, u, v = planes.chunk(3, dim=1)
    red, blue = 1.402 * v, 1.772 * u
    return y + torch.cat([red, -(0.299 * red + 0.114 * blue) / 0.587, blue], dim=1)


def blur_matrix(size: int, sigma: float | Tensor, device: torch.device) -> Tensor:
    at = torch.arange(size, device=device)
    return (-((at[:, None] - at) ** 2) / (2 * sigma**2)).softmax(-1)


def blur(images: Tensor, sigma: float) -> Tensor:
    return _blur_rows(_blur_rows(images, sigma).mT, sigma).mT


def _blur_rows(images: Tensor, sigma: float) -> Tensor:
    """A photograph is blurred in overlapping strips, since one matrix would grow with its side squared."""
    size, reach, strips = images.shape[-1], math.ceil(6 * sigma), []
    for start in range(0, size, _STRIP):
        low, high = max(0, start - reach), min(size, start + _STRIP + reach)
        weights = blur_matrix(high - low, sigma, images.device)[start - low : start - low + _STRIP]
        strips.append(images[..., low:high] @ weights.T)
    return torch.cat(strips, dim=-1)


def recognition_band(images: Tensor) -> Tensor:
    """The spatial frequencies by which people recognise an object in a tile."""
    return blur(images, 1) - blur(images, 8)
