__lazy_modules__ = ["torch", "captcha_server.adversarial.distances", "captcha_server.adversarial.tensors"]

import torch

from captcha_server.adversarial.attacks.settings import Attack, Pixels, Steps
from captcha_server.adversarial.distances import paper_areas
from captcha_server.adversarial.tensors import Images, Noise, Objective, box, gradient, largest


def saliency_map_attack(
    objective: Objective, images: Images, epsilon: float, *, steps: int, pixels: int
) -> Noise:
    """Papernot et al.: raise the most salient values as far as they go, a few at a time.

    Probabilities sum to one, so the other classes' gradient is minus the target's, and the most salient pair
    is simply the two largest gradients. `pixels` is for a 32 px picture, and grows with the area.
    """
    noise, (_, high) = torch.zeros_like(images), box(images, epsilon)
    for _ in range(steps):
        saliency = gradient(objective, images + noise) * (noise < high)
        noise = high.where(largest(saliency, round(pixels * paper_areas(images))), noise)
    return noise


class Jsma(Attack, frozen=True):
    """The saliency map attack of Papernot et al.: raises a few values as far as they go."""

    function = saliency_map_attack
    steps: Steps = 400
    pixels: Pixels = 2
