"""Aksoy and Temizel's search for the weakest attack that still succeeds."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from captcha_server.adversarial.least.problem import Problem
from captcha_server.adversarial.tensors import Noise


@dataclass(frozen=True)
class Ladder:
    """An attack at strengths numbered from 1 to `top`. A search begins at `start` and climbs by `leap`."""

    noise: Callable[[Tensor, Tensor], Noise]
    """The noise of some rows of the batch, each at its own rung."""
    start: int | Tensor
    leap: int
    top: int
    gallops: bool = False
    """Whether the leaps double, which suits a start that is a guess from below."""


def weakest_rungs(problem: Problem, ladder: Ladder) -> Tensor:
    """For each picture, a rung that succeeds just above one that fails. 0 if none succeeded.

    The paper walks down one rung at a time. Bisecting needs about ten attacks for its 400, and ends on the
    same rung wherever success is monotone in strength.
    """
    failing = torch.zeros(len(problem), dtype=torch.long, device=problem.images.device)
    passing = torch.zeros_like(failing)
    while (unsettled := torch.where(passing == 0, failing < ladder.top, passing - failing > 1)).any():
        leap = (failing - ladder.start).clamp_min(ladder.leap) if ladder.gallops else ladder.leap
        climb = (failing + leap).clamp(max=ladder.top).where(failing > 0, ladder.start)
        # The geometric mean, as most pictures fall near the foot of the ladder.
        between = (failing.clamp_min(0.5) * passing).sqrt().long().clamp(failing + 1, passing - 1)
        rows = unsettled.nonzero()[:, 0]
        rungs = climb.where(passing == 0, between)[rows]
        solved = problem[rows].solved(ladder.noise(rows, rungs))
        passing[rows[solved]], failing[rows[~solved]] = rungs[solved], rungs[~solved]
    return passing


def weakest(problem: Problem, ladder: Ladder) -> Noise:
    """The noise at those rungs, and none for a picture that no rung fooled."""
    rungs = weakest_rungs(problem, ladder)
    noise, rows = torch.zeros_like(problem.images), rungs.nonzero()[:, 0]
    if len(rows):
        noise[rows] = ladder.noise(rows, rungs[rows])
    return noise
