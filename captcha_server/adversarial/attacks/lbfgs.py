__lazy_modules__ = ["torch", "captcha_server.adversarial.tensors"]

from collections import deque

import torch
from torch import Tensor

from captcha_server.adversarial.attacks.settings import Attack, Constant, Steps
from captcha_server.adversarial.tensors import (
    Images,
    Noise,
    Objective,
    box,
    dot,
    each,
    l2,
    score_and_gradient,
)

_MEMORY = 6


def box_lbfgs(
    objective: Objective, images: Images, epsilon: float, *, steps: int, constant: float | Tensor
) -> Noise:
    """Szegedy et al.: minimise |noise|^2 - c * objective inside the box, by projected L-BFGS.

    Each picture has its own curvature and step length. A step costs one gradient: if it does not lower the
    loss it is undone, and the next is shorter.
    """
    low, high = box(images, epsilon)
    weight = each(torch.as_tensor(constant, device=images.device))

    def evaluate(noise: Noise) -> tuple[Tensor, Noise]:
        score, slope = score_and_gradient(objective, images + noise)
        return dot(noise, noise) - weight * each(score), 2 * noise - weight * slope

    noise = torch.zeros_like(images)
    loss, slope = evaluate(noise)
    history: deque[tuple[Noise, Noise, Tensor]] = deque(maxlen=_MEMORY)
    scale, length = (1 / each(l2(slope))).clamp(max=0.5), torch.ones_like(loss)
    for _ in range(steps - 1):
        free = ((noise > low) | (slope < 0)) & ((noise < high) | (slope > 0))
        trial = (noise - length * free * _inverse_hessian_times(free * slope, history, scale)).clamp(
            low, high
        )
        trial_loss, trial_slope = evaluate(trial)
        moved, turned, better = trial - noise, trial_slope - slope, trial_loss < loss
        curvature = dot(moved, turned)
        convex = better & (curvature > 1e-12)
        history.append((moved, turned, (1 / curvature).where(convex, 0)))
        scale = (curvature / dot(turned, turned)).where(convex, scale)
        length = (2 * length).clamp(max=1).where(better, length / 4)
        noise, slope = trial.where(better, noise), trial_slope.where(better, slope)
        loss = trial_loss.where(better, loss)
    return noise


def _inverse_hessian_times(
    vector: Noise, history: deque[tuple[Noise, Noise, Tensor]], scale: Tensor
) -> Noise:
    """The two-loop recursion."""
    shares = []
    for moved, turned, rho in reversed(history):
        shares.append(rho * dot(moved, vector))
        vector = vector - shares[-1] * turned
    vector = scale * vector
    for moved, turned, rho in history:
        vector = vector + (shares.pop() - rho * dot(turned, vector)) * moved
    return vector


class Lbfgs(Attack, frozen=True):
    """The box-constrained L-BFGS attack of Szegedy et al."""

    function = box_lbfgs
    steps: Steps = 15
    constant: Constant = 0.25
