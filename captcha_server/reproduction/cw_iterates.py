"""C&W as CleverHans runs it, measured after every number of iterations.

Aksoy and Temizel's text allows several searches over that number. Each can be read off these measurements.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import Tensor

from captcha_server.adversarial.attacks.cw import carlini_wagner
from captcha_server.adversarial.distances import colour_noise
from captcha_server.adversarial.least.problem import Problem
from captcha_server.adversarial.tensors import Images, Noise, l2


@dataclass(frozen=True)
class Settings:
    """CleverHans's defaults, except that it stops at 1,000 iterations or when the loss stalls."""

    iterations: int = 50
    rate: float = 0.005
    constant: float = 0.01
    runs: int = 5


SETTINGS = Settings()


@dataclass(frozen=True)
class Iterates:
    """Noise shaped (iteration, picture, 3, height, width), starting after the first step."""

    noise: Tensor
    chosen: Tensor
    """For each number of iterations and each picture, the iteration whose noise is the result, or -1."""

    def after(self, iterations: int) -> Noise:
        chosen = self.chosen[:iterations][-1]
        noise = self.noise[chosen, torch.arange(len(chosen), device=chosen.device)]
        return noise * (chosen >= 0).view(-1, 1, 1, 1)


def iterates(problem: Problem) -> dict[str, Iterates]:
    """The attack's result after each number of iterations, in two senses.

    `best` is what CleverHans returns: the smallest success of any run so far. `last` is the newest iterate,
    successful or not, of the run that gave the smallest success. Between runs, each picture's constant rises
    tenfold until a run succeeds, and is then bisected.
    """
    images, count = problem.images, SETTINGS.iterations
    best, last, run = (images.new_zeros(count, *images.shape) for _ in range(3))
    least = images.new_full((count, len(images)), torch.inf)
    low, high = images.new_zeros(len(images)), images.new_full((len(images),), torch.inf)
    constant = torch.full_like(low, SETTINGS.constant)
    for _ in range(SETTINGS.runs):
        sizes = _run(problem, constant, run)
        leads = sizes.amin(0) <= least.amin(0)
        last[:, leads] = run[:, leads]
        torch.where((sizes < least)[..., None, None, None], run, best, out=best)
        least = least.minimum(sizes)
        succeeded = sizes.isfinite().any(0)
        low, high = low.where(succeeded, constant), constant.where(succeeded, high)
        constant = torch.where(high.isinf(), 10 * constant, (low + high) / 2)
    smallest, when = least.cummin(0)
    every = torch.arange(count, device=images.device)[:, None].expand_as(when)
    return {"best": Iterates(best, when.where(smallest.isfinite(), -1)), "last": Iterates(last, every)}


def measure_iterates(found: Iterates, problems: Mapping[str, Problem]) -> dict[str, Tensor]:
    """For each shaping: L2, colour noise and success, shaped (picture, iterations, 3)."""
    count, pictures = found.chosen.shape
    every = torch.arange(count, device=found.chosen.device)[:, None]
    distinct, size = (found.chosen == every).nonzero(), max(pictures, 4)
    results = {}
    for name, problem in problems.items():
        # The spare last row stays zero, and stands for a run with no success, which returns the picture.
        table = problem.images.new_zeros(count + 1, pictures, 3)
        for start in range(0, len(distinct), size):
            iteration, rows = distinct[start : start + size].T
            part, noise = problem[rows], found.noise[iteration, rows]
            shaped = part.finished(noise)
            measures = [l2(shaped - part.images), colour_noise(part.images, shaped), part.solved(noise)]
            table[iteration, rows] = torch.stack(measures, dim=1)
        results[name] = table[found.chosen, torch.arange(pictures, device=every.device)].transpose(0, 1)
    return results


def _run(problem: Problem, constant: Tensor, noise: Tensor) -> Tensor:
    """Fill `noise` with one run's iterates. Returns their L2, which is infinite where they fail."""
    images, goal = problem.images, problem.goal
    sizes: list[Tensor] = []

    def objective(attacked: Images) -> Tensor:
        margin, attempt = goal.margin(goal.classifier(attacked)), attacked.detach() - images
        noise[len(sizes) - 1] = attempt  # The clean picture comes first, and is overwritten by the last.
        sizes.append(l2(attempt).where(margin > 0, torch.inf))
        return margin

    steps = len(noise) + 1
    carlini_wagner(objective, images, 1, steps=steps, constant=constant, rate=SETTINGS.rate, confidence=0)
    return torch.stack(sizes[1:])
