__lazy_modules__ = ["torch", "captcha_server.adversarial.filters", "captcha_server.adversarial.tensors"]

from typing import Annotated

import torch
from msgspec import Meta
from torch import Tensor

from captcha_server.adversarial.attacks.settings import Attack, Momentum, Steps
from captcha_server.adversarial.filters import blur, luma, recognition_band
from captcha_server.adversarial.tensors import Images, Noise, Objective, gradient, l1_normalised, rms

_LAST_STRIDE = 0.3
_LARGEST_MOVE = 2.5


def decoy_ascent(
    objective: Objective,
    images: Images,
    epsilon: float | Tensor,
    *,
    steps: int,
    momentum: float,
    stride: float,
    sparing: float,
    broad_colour: float = 0,
) -> Noise:
    """Momentum ascent for an objective that changes at every call, steered away from what people see.

    Steps keep the gradient's proportions, where a sign would spend the budget on pixels that do not matter,
    and they shrink, so that the last few views do not outweigh the rest.
    """
    bound = torch.as_tensor(epsilon, device=images.device)
    noise = velocity = torch.zeros_like(images)
    for step in range(steps):
        slope = gradient(objective, images + noise)
        slope = slope - sparing * recognition_band(slope)
        velocity = momentum * velocity + l1_normalised(slope + broad_colour * blur(slope - luma(slope), 2))
        move = torch.tanh(velocity / (_LARGEST_MOVE * rms(velocity)).clamp_min(1e-30))
        size = epsilon * stride * (1 - (1 - _LAST_STRIDE) * step / steps)
        noise = (noise + size * move / rms(move).clamp_min(1e-30)).clamp(-bound, bound)
    return noise


class Decoy(Attack, frozen=True):
    """Momentum ascent that avoids the spatial frequencies by which people recognise things."""

    function = decoy_ascent
    steps: Steps = 10
    momentum: Momentum = 0.85
    stride: Annotated[float, Meta(gt=0, le=1, description="The first step's size, as a share of epsilon")] = (
        0.2
    )
    sparing: Annotated[
        float, Meta(ge=0, le=1, description="How far steps avoid the spatial frequencies that people use")
    ] = 0.8
    broad_colour: Annotated[
        float, Meta(ge=0, le=4, description="Extra weight on broad colour, which outlasts blur and JPEG")
    ] = 0
