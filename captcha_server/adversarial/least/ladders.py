"""Strength schedules: each attack at a series of numbered strengths, for the search to choose among."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from captcha_server.adversarial.attacks import Attack, Cw, Fgsm, Greedy, Ifgsm, Jsma, Lbfgs, Minimal, bind
from captcha_server.adversarial.goals import Goal
from captcha_server.adversarial.least.early_stopping import run_until_stopped, successful_attempts
from captcha_server.adversarial.least.minimal import minimal
from captcha_server.adversarial.least.problem import Problem
from captcha_server.adversarial.shaping import Shape
from captcha_server.adversarial.tensors import Images, Noise, dot, each, score_and_gradient, straight_through

_EPSILON_A_STRENGTH = 0.001
_SCALES_A_DOUBLING = 32
_OVERSHOOTS = 10


@dataclass(frozen=True)
class Schedule:
    """An attack at strengths numbered from 1 to `top`. A search begins at `start` and rises by `stride`."""

    noise: Callable[[Tensor, Tensor], Noise]
    """The noise of some rows of the batch, each at its own strength."""
    start: int | Tensor
    stride: int
    top: int
    doubles: bool = False
    """Whether the strides double, which suits a start that is a guess from below."""


def schedule_of(problem: Problem, attack: Attack) -> Schedule:
    """The attack's strengths. Unless the shaping is in the loop, one schedule serves every shaping."""
    match attack:
        case Fgsm():
            return _fgsm_schedule(problem, attack)
        case Cw():
            return _iteration_schedule(problem, attack)
        case Lbfgs():
            return _constant_schedule(problem, attack)
        case Greedy():
            return scaling_schedule(run_until_stopped(problem, bind(attack), Goal.gap_from_afar))
        case Ifgsm() | Jsma():
            return scaling_schedule(run_until_stopped(problem, bind(attack), Goal.log_odds))
        case Minimal():
            return scaling_schedule(_unshaped_minimal(problem, attack))
    return _epsilon_schedule(problem, attack)


def _fgsm_schedule(problem: Problem, attack: Attack) -> Schedule:
    """Epsilon from 10 levels, down by 0.025 or up by 5. One gradient serves them all."""
    step = bind(attack)(problem.objective(Goal.log_odds), problem.origin, 0.025 / 255)
    return Schedule(lambda rows, strengths: step[rows] * each(strengths), start=400, stride=200, top=10_200)


def _epsilon_schedule(problem: Problem, attack: Attack) -> Schedule:
    """Epsilon in steps of 0.001. The paper starts at 0.018; this starts where a linear model would fall."""
    steered = problem.objective(
        lambda goal, logits: straight_through(goal.log_odds(logits), goal.margin(logits))
    )
    margin, slope = score_and_gradient(steered, problem.origin)

    def noise(rows: Tensor, strengths: Tensor) -> Noise:
        origin, objective = problem[rows].origin, problem[rows].objective(Goal.log_odds)

        def sharing_the_first_gradient(attacked: Images) -> Tensor:
            return (
                dot(attacked, slope[rows]).flatten() if torch.equal(attacked, origin) else objective(attacked)
            )

        return bind(attack)(sharing_the_first_gradient, origin, each(strengths) * _EPSILON_A_STRENGTH)

    guess = -margin / (_EPSILON_A_STRENGTH * slope.abs().sum((1, 2, 3))).clamp_min(1e-30)
    lowest = 2 if problem.eight_bit else 1  # Strength 1 is under half a level.
    return Schedule(
        _remembered(noise), guess.clamp(lowest, 18).ceil().long(), stride=1, top=288, doubles=True
    )


def _constant_schedule(problem: Problem, attack: Lbfgs) -> Schedule:
    """Szegedy et al.'s line search on c, by factors of the square root of 2."""
    problem, start = replace(problem, eight_bit=False), 20  # A line search cannot follow a rounded loss.

    def noise(rows: Tensor, strengths: Tensor) -> Noise:
        part, constant = problem[rows], attack.constant * 2 ** ((strengths - start) / 2)
        return bind(attack)(part.objective(Goal.log_likelihood), part.origin, 1, constant=constant)

    return Schedule(_remembered(noise), start, stride=8, top=start + 24)


def _iteration_schedule(problem: Problem, attack: Cw) -> Schedule:
    """C&W's result after ever fewer iterations, which is ever larger. One run gives them all.

    A picture that a run does not fool gets another with ten times the constant. Shaping can undo even the
    first success, so the schedule goes on with the attempts of a run that does not stop at the boundary.
    """
    device = problem.images.device
    found: list[list[Noise]] = [[] for _ in range(len(problem))]
    for constant in (attack.constant * 10**power for power in range(5)):
        if rows := [row for row, noises in enumerate(found) if not noises]:
            runs = successful_attempts(
                problem[torch.tensor(rows, device=device)], bind(attack), ever_closer=True, constant=constant
            )
            for row, attempts in zip(rows, runs, strict=True):
                found[row] = attempts[::-1]

    overshot = [0] * len(problem)

    def overshoot(rows: list[int], run: int) -> None:
        """Add exactly `_OVERSHOOTS` attempts to each row's list."""
        part, rate = problem[torch.tensor(rows, device=device)], attack.rate * 4**run
        settings = {"steps": _OVERSHOOTS, "rate": rate, "constant": 1e4, "confidence": torch.inf}
        runs = successful_attempts(part, bind(attack), ever_closer=False, **settings)
        for row, attempts in zip(rows, runs, strict=True):
            last = attempts[-1] if attempts else torch.zeros_like(problem.images[0])
            found[row] += attempts + [last] * (_OVERSHOOTS - len(attempts))
            overshot[row] += 1

    def noise(rows: Tensor, strengths: Tensor) -> Noise:
        wanted = list(zip(rows.tolist(), strengths.tolist(), strict=True))
        while short := [row for row, strength in wanted if strength > len(found[row])]:
            run = min(overshot[row] for row in short)
            overshoot([row for row in short if overshot[row] == run], run)
        return torch.stack([found[row][strength - 1] for row, strength in wanted])

    start = torch.tensor([max(1, len(noises)) for noises in found], device=device)
    return Schedule(noise, start, stride=_OVERSHOOTS // 2, top=int(start.max()) + 4 * _OVERSHOOTS)


def scaling_schedule(noise: Noise) -> Schedule:
    """The noise as it is, then scaled up, to win back what shaping or rounding took from it."""
    return Schedule(
        lambda rows, strengths: noise[rows] * each(2 ** ((strengths - 1) / _SCALES_A_DOUBLING)),
        start=1,
        stride=_SCALES_A_DOUBLING,
        top=1 + 6 * _SCALES_A_DOUBLING,
    )


def _unshaped_minimal(problem: Problem, attack: Minimal) -> Noise:
    plain = Shape(alpha=1, mask=problem.shape.mask**0, yuv=False)
    noise = minimal(replace(problem, shape=plain, eight_bit=False), steps=attack.steps)
    return problem.shape.origin(problem.images + noise) - problem.origin


def _remembered(noise: Callable[[Tensor, Tensor], Noise]) -> Callable[[Tensor, Tensor], Noise]:
    """Attack once for each picture and strength, however many searches share the schedule."""
    known: dict[tuple[int, int], Noise] = {}

    def recall(rows: Tensor, strengths: Tensor) -> Noise:
        keys = list(zip(rows.tolist(), strengths.tolist(), strict=True))
        if new := [place for place, key in enumerate(keys) if key not in known]:
            known.update(zip([keys[place] for place in new], noise(rows[new], strengths[new]), strict=True))
        return torch.stack([known[key] for key in keys])

    return recall
