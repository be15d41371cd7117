__lazy_modules__ = ["torch", "captcha_server.adversarial.distances", "captcha_server.adversarial.tensors"]

from typing import Annotated

import torch
from msgspec import Meta

from captcha_server.adversarial.attacks.settings import Attack, Delta, Pixels, Steps
from captcha_server.adversarial.distances import paper_areas, sensitivity_map
from captcha_server.adversarial.tensors import Images, Noise, Objective, box, dot, gradient, largest


def greedy_ascent(
    objective: Objective,
    images: Images,
    epsilon: float,
    *,
    steps: int,
    pixels: int,
    delta: float,
    distance: float,
) -> Noise:
    """Luo et al., Algorithm 1: move the values that gain the most for the least perceptual distance.

    `pixels` (m) and `distance` (Dmax) are for a 32 px picture, and grow with the area.
    """
    sensitivity, areas = sensitivity_map(images), paper_areas(images)
    noise, bounds = torch.zeros_like(images), box(images, epsilon)
    for _ in range(steps):
        slope = gradient(objective, images + noise)
        moved = (noise + delta / 255 * slope.sign()).clamp(*bounds)
        priority = slope.abs() / sensitivity * (moved != noise)
        moved = moved.where(largest(priority, round(pixels * areas)), noise)
        moved = moved.where(dot(moved.abs(), sensitivity) <= distance * areas, noise)
        if torch.equal(moved, noise):
            break
        noise = moved
    return noise


class Greedy(Attack, frozen=True):
    """The greedy algorithm of Luo et al.: puts noise where the picture is busy enough to hide it."""

    function = greedy_ascent
    steps: Steps = 2000
    pixels: Pixels = 20
    delta: Delta = 2.55
    distance: Annotated[
        float, Meta(gt=0, le=1e6, description="Largest perceptual distance, for each 32x32 pixels")
    ] = 1e6
