"""Aksoy and Temizel's search for the weakest attack that still succeeds."""

from dataclasses import replace

import torch
from torch import Tensor

from captcha_server.adversarial.attacks import Attack, Cw, Lbfgs, Minimal
from captcha_server.adversarial.least.ladders import Schedule, scaling_schedule, schedule_of
from captcha_server.adversarial.least.minimal import minimal
from captcha_server.adversarial.least.problem import Problem
from captcha_server.adversarial.tensors import Images, Noise, each


def weakest_strengths(problem: Problem, schedule: Schedule) -> Tensor:
    """For each picture, a strength that succeeds just above one that fails. 0 if none succeeded.

    The paper lowers the strength by one at a time. Bisecting needs about ten attacks for its 400, and gives
    the same answer wherever success is monotone in strength.
    """
    failing = torch.zeros(len(problem), dtype=torch.long, device=problem.images.device)
    passing = torch.zeros_like(failing)
    while (unsettled := torch.where(passing == 0, failing < schedule.top, passing - failing > 1)).any():
        stride = (
            (failing - schedule.start).clamp_min(schedule.stride) if schedule.doubles else schedule.stride
        )
        higher = (failing + stride).clamp(max=schedule.top).where(failing > 0, schedule.start)
        # The geometric mean, as most pictures fall at a low strength.
        between = (failing.clamp_min(0.5) * passing).sqrt().long().clamp(failing + 1, passing - 1)
        rows = unsettled.nonzero()[:, 0]
        strengths = higher.where(passing == 0, between)[rows]
        solved = problem[rows].solved(schedule.noise(rows, strengths))
        passing[rows[solved]], failing[rows[~solved]] = strengths[solved], strengths[~solved]
    return passing


def weakest(problem: Problem, schedule: Schedule) -> Noise:
    """The noise at those strengths, and none for a picture that no strength fooled."""
    strengths = weakest_strengths(problem, schedule)
    noise, rows = torch.zeros_like(problem.images), strengths.nonzero()[:, 0]
    if len(rows):
        noise[rows] = schedule.noise(rows, strengths[rows])
    return noise


def least_noise(problem: Problem, attack: Attack) -> Images:
    """The pictures with the least noise found. Ask the goal whether they fool: some may not."""
    if isinstance(attack, Minimal) and problem.in_loop:
        return problem.images + minimal(problem, steps=attack.steps)
    if not (problem.eight_bit and isinstance(attack, Cw | Lbfgs)):
        return _or_clean(problem, weakest(problem, schedule_of(problem, attack)))
    # These two work in fractions of a level. Scaled up, their largest changes outlast rounding.
    smooth = replace(problem, eight_bit=False)
    noise = weakest(problem, scaling_schedule(weakest(smooth, schedule_of(smooth, attack))))
    if len(rows := (~problem.solved(noise)).nonzero()[:, 0]):
        noise[rows] = weakest(problem[rows], schedule_of(problem[rows], attack))
    return _or_clean(problem, noise)


def _or_clean(problem: Problem, noise: Noise) -> Images:
    """A picture that needed no noise gets none."""
    return problem.images.where(each(problem.solved(0 * noise)), problem.finished(noise))
