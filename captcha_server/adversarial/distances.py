"""How far a tile is from its source, one figure a picture."""

from itertools import product

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, pad

from captcha_server.adversarial.filters import blur, chroma, luma, recognition_band
from captcha_server.adversarial.tensors import Images, dot, l2, rms


def contrast(images: Tensor) -> Tensor:
    """The strength of the luma in the band that people use."""
    return rms(recognition_band(luma(images)))


def clarity(clean: Images, tiles: Images) -> Tensor:
    """The source's contrast over the noise's, in dB. A blank source has 0."""
    floor = 1e-5
    return (
        20 * (contrast(clean).clamp_min(floor) / contrast(tiles - clean).clamp_min(floor)).log10().flatten()
    )


def colour_noise(clean: Images, tiles: Images) -> Tensor:
    """The RMS of the noise in Cb and Cr, less its smooth part, in 8-bit levels."""
    noise = chroma(tiles - clean)
    return 255 * rms(noise - blur(noise, 8)).flatten()


def similarity(clean: Images, tiles: Images) -> Tensor:
    """Wang et al.'s SSIM, with their Gaussian window, over the three channels and clear of the edges."""

    def local(images: Tensor) -> Tensor:
        return blur(images, 1.5)[..., 5:-5, 5:-5]

    a, b = local(clean), local(tiles)
    spread, together = local(clean**2 + tiles**2) - a**2 - b**2, local(clean * tiles) - a * b
    brightness = (2 * a * b + 0.01**2) / (a**2 + b**2 + 0.01**2)
    return (brightness * (2 * together + 0.03**2) / (spread + 0.03**2)).mean((1, 2, 3))


def sensitivity_map(images: Images) -> Tensor:
    """Luo et al.: 1 / SD over each 3x3 neighbourhood, floored so that flat regions stay finite."""
    padded, (height, width) = pad(images, (1, 1, 1, 1), mode="replicate"), images.shape[-2:]
    mean, squares = avg_pool2d(padded, 3, stride=1), torch.zeros_like(images)
    for row, column in product(range(3), repeat=2):
        squares += (padded[..., row : row + height, column : column + width] - mean).square()
    return 1 / (squares / 9).sqrt().clamp_min(1 / 255)


def perceptual_distance(clean: Images, tiles: Images, sensitivity: Tensor | None = None) -> Tensor:
    """Luo et al., equation 4. A caller that asks often passes the clean pictures' sensitivity map."""
    return dot(
        (tiles - clean).abs(), sensitivity_map(clean) if sensitivity is None else sensitivity
    ).flatten()


def distances(clean: Images, tiles: Images) -> list[dict[str, float]]:
    """Every measure, for each picture."""
    columns = {
        "l2": l2(tiles - clean),
        "ssim": similarity(clean, tiles),
        "clarity": clarity(clean, tiles),
        "colour_noise": colour_noise(clean, tiles),
        "distance": perceptual_distance(clean, tiles),
    }
    return [dict(zip(columns, row, strict=True)) for row in torch.stack(list(columns.values()), 1).tolist()]


def paper_areas(images: Images) -> float:
    """How many of Luo et al.'s 32 px pictures fit in one of these. Their m and Dmax grow by this."""
    return max(1, images.shape[-2] * images.shape[-1] / 32**2)
