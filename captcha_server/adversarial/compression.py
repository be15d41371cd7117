"""JPEG's losses as tensor operations, so that a step can see them without leaving its device."""

import io
from functools import cache

import torch
from PIL import Image
from scipy.fft import dct
from torch import Tensor
from torch.nn.functional import avg_pool2d, interpolate

from captcha_server.adversarial.filters import from_yuv, to_yuv
from captcha_server.adversarial.tensors import Images, Objective, straight_through

_BLOCK = 8


def through_jpeg(objective: Objective, lowest: int, highest: int) -> Objective:
    """The objective on each picture recompressed at a random quality. The gradient ignores that."""

    def recompressing(images: Images) -> Tensor:
        qualities = torch.randint(min(lowest, highest), highest + 1, (len(images),), device=images.device)
        return objective(straight_through(images, compressed(images.detach(), qualities)))

    return recompressing


def compressed(images: Images, qualities: Tensor) -> Images:
    """As libjpeg leaves them with 4:2:0 subsampling, but for its rounding. Sides are multiples of 16."""
    planes, tables = to_yuv(images), _tables(images.device)[qualities]
    grey = _quantised(planes[:, :1] - 128 / 255, tables[:, 0]) + 128 / 255
    colour = _quantised(avg_pool2d(planes[:, 1:], 2), tables[:, 1])
    return from_yuv(torch.cat([grey, interpolate(colour, scale_factor=2, mode="bilinear")], 1)).clamp(0, 1)


def _quantised(planes: Tensor, tables: Tensor) -> Tensor:
    basis, steps = _basis(planes.device), tables[:, None, None, None]
    blocks = planes.unfold(2, _BLOCK, _BLOCK).unfold(3, _BLOCK, _BLOCK)
    kept = (basis @ blocks @ basis.T / steps).round() * steps
    return (basis.T @ kept @ basis).transpose(3, 4).reshape(planes.shape)


@cache
def _basis(device: torch.device) -> Tensor:
    return torch.tensor(dct(torch.eye(_BLOCK).numpy(), axis=0, norm="ortho"), device=device)


@cache
def _tables(device: torch.device) -> Tensor:
    """The encoder's own, for luma and chroma at each quality."""
    tables = []
    for quality in range(101):
        Image.new("RGB", (_BLOCK, _BLOCK)).save(file := io.BytesIO(), "JPEG", quality=quality)
        tables.append(list(Image.open(file).quantization.values()))  # type: ignore[attr-defined]
    return torch.tensor(tables, device=device).view(-1, 2, _BLOCK, _BLOCK) / 255
