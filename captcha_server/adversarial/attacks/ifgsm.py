__lazy_modules__ = ["torch", "captcha_server.adversarial.tensors"]

import torch

from captcha_server.adversarial.attacks.settings import Attack, Delta, Steps
from captcha_server.adversarial.tensors import Images, Noise, Objective, box, gradient


def iterative_gradient_sign(
    objective: Objective, images: Images, epsilon: float, *, steps: int, delta: float
) -> Noise:
    """Kurakin et al.: sign steps of `delta` levels, each clipped to the budget."""
    noise, bounds = torch.zeros_like(images), box(images, epsilon)
    for _ in range(steps):
        noise = (noise + delta / 255 * gradient(objective, images + noise).sign()).clamp(*bounds)
    return noise


class Ifgsm(Attack, frozen=True):
    """The iterative FGSM of Kurakin et al.: many small sign steps."""

    function = iterative_gradient_sign
    steps: Steps = 1000
    delta: Delta = 0.25
