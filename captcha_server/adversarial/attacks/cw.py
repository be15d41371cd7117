__lazy_modules__ = ["torch", "captcha_server.adversarial.tensors"]

from typing import Annotated

import torch
from msgspec import Meta
from torch import Tensor

from captcha_server.adversarial.attacks.settings import Attack, Constant, Steps
from captcha_server.adversarial.tensors import Images, Noise, Objective, box


def carlini_wagner(
    objective: Objective,
    images: Images,
    epsilon: float,
    *,
    steps: int,
    constant: float | Tensor,
    rate: float,
    confidence: float,
) -> Noise:
    """Carlini and Wagner: Adam on |noise|^2 + c * max(-objective, -confidence), with tanh for the box."""
    low, high = box(images, epsilon)
    middle, reach = (high + low) / 2, (high - low) / 2
    start = (-0.999999 * middle / reach).atanh()
    latent = start.clone().requires_grad_()
    optimiser = torch.optim.Adam([latent], lr=rate)

    def noise() -> Noise:
        return reach * (latent.tanh() - start.tanh())

    for _ in range(steps):
        with torch.enable_grad():
            attempt = noise()
            score, loss = objective(images + attempt), attempt.square().sum()
            if (score <= confidence).any():  # Most steps only shrink a success, and need no backward pass.
                loss = loss - (constant * score.clamp(max=confidence)).sum()
        (latent.grad,) = torch.autograd.grad(loss, latent)
        optimiser.step()
    return noise().detach()


class Cw(Attack, frozen=True):
    """Carlini and Wagner's L2 attack. It barely moves pure black or white."""

    function = carlini_wagner
    steps: Steps = 40
    constant: Constant = 0.05
    rate: Annotated[float, Meta(gt=0, le=10, description="Adam's learning rate")] = 0.002
    confidence: Annotated[float, Meta(ge=0, le=100, description="The margin past which the pull stops")] = 0
