__lazy_modules__ = ["torch", "captcha_server.adversarial.tensors"]

import torch
from torch import Tensor

from captcha_server.adversarial.attacks.settings import Attack, Momentum, Steps
from captcha_server.adversarial.tensors import Images, Noise, Objective, gradient, l1_normalised


def momentum_iterative(
    objective: Objective, images: Images, epsilon: float | Tensor, *, steps: int = 10, momentum: float = 1
) -> Noise:
    """Dong et al.: sign steps of epsilon / steps along a running sum of L1-normalised gradients."""
    noise = velocity = torch.zeros_like(images)
    for _ in range(steps):
        velocity = momentum * velocity + l1_normalised(gradient(objective, images + noise))
        noise = noise + epsilon / steps * velocity.sign()
    return noise


class Mim(Attack, frozen=True):
    """The momentum iterative method of Dong et al.: sign steps along a running sum of gradients."""

    function = momentum_iterative
    steps: Steps = 10
    momentum: Momentum = 1
