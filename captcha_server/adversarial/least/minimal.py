"""The `minimal` attack, which seeks the least noise itself."""

import math

import torch
from torch import Tensor

from captcha_server.adversarial.least.problem import Problem
from captcha_server.adversarial.tensors import Images, Noise, dot, each, l2, rounded, score_and_gradient

_SAMPLED_VALUES = 200_000


def minimal(problem: Problem, *, steps: int) -> Noise:
    """The least L2 noise that fools, already shaped and rounded.

    As in DDN and FMN (Rony et al.; Pintor et al.), direction and radius are sought apart. The direction is a
    running mean of shaped gradients, which is never rounded, so small steps add up. Each attempt rounds it at
    the radius, leaving a few one-level changes where they count most. The radius follows the margin to the
    boundary. A picture not yet fooled after `steps` gets twice as many again.
    """
    images, goal = problem.images, problem.goal
    noise, direction, best = (torch.zeros_like(images) for _ in range(3))
    least, radius = images.new_full((len(images), 1, 1, 1), torch.inf), images.new_zeros(len(images), 1, 1, 1)
    for step in range(3 * steps):
        margin, slope = score_and_gradient(lambda seen: goal.margin(goal.classifier(seen)), images + noise)
        margin, size = each(margin), each(l2(noise))
        if step == 0:
            shortfall = -margin
        better = (margin > 0) & (size < least)
        best, least = noise.where(better, best), size.where(better, least)
        if step >= steps - 1 and least.isfinite().all():
            break
        fading = (1 + math.cos(math.pi * min(1, step / steps))) / 2
        # The gradient's grey part is its mean. Alpha scales the rest, which is all of its U and V.
        uphill = _unit(problem.shape.mask * slope.mean(1, keepdim=True).lerp(slope, problem.shape.alpha))
        direction = _unit(direction.lerp(uphill, 0.05 + 0.45 * fading))
        # A Newton step until the first success, then the steadier secant through the clean picture.
        outwards = (-margin / dot(slope, uphill).clamp_min(1e-12)).clamp(0.1 * radius, 1 + radius)
        secant = -0.5 * margin / (margin + shortfall).clamp_min(1e-6)
        secant = torch.where(margin > 0, secant - 0.03 * fading, secant.clamp_min(0.002))
        limit = 0.01 + 0.3 * fading
        radius = torch.where(least.isinf(), radius + outwards, radius * (1 + secant.clamp(-limit, limit)))
        radius = radius.minimum(least)
        noise = _at_radius(images, direction, radius, problem.eight_bit)
    return best


def _unit(noise: Noise) -> Noise:
    return noise / each(l2(noise)).clamp_min(1e-20)


def _at_radius(images: Images, direction: Noise, radius: Tensor, eight_bit: bool) -> Noise:
    """Scale a direction so that its length is the radius once it has been clipped and rounded."""

    def noise(images: Images, scaled: Noise) -> Noise:
        moved = (images + scaled).clamp(0, 1)
        return (rounded(moved) if eight_bit else moved) - images

    # A large photograph's scale is found on every few rows.
    stride = math.ceil(images[0].numel() / _SAMPLED_VALUES)
    some_images, some_direction = images[:, :, ::stride].contiguous(), direction[:, :, ::stride].contiguous()
    allowed = radius.square() * some_images.shape[2] / images.shape[2]
    low, high = radius / 2, radius * 256
    for _ in range(12):
        scale = (low * high).sqrt()
        sample = noise(some_images, scale * some_direction)
        over = dot(sample, sample) > allowed
        low, high = low.where(over, scale), scale.where(over, high)
    return noise(images, low * direction)
