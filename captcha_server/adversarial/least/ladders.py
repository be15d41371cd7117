"""What "weaker" means for each attack."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache

import torch
from torch import Tensor

from captcha_server.adversarial.attacks import Attack, Cw, Lbfgs, bind
from captcha_server.adversarial.goals import Goal
from captcha_server.adversarial.least.problem import Problem
from captcha_server.adversarial.least.referees import successes
from captcha_server.adversarial.least.search import Ladder
from captcha_server.adversarial.tensors import Images, Noise, dot, each, score_and_gradient, straight_through

_EPSILON_A_RUNG = 0.001
_STRETCHES_A_DOUBLING = 32
_OVERSHOOTS = 10


def fgsm_ladder(problem: Problem, attack: Attack) -> Ladder:
    """Epsilon from 10 levels, down by 0.025 or up by 5. One gradient serves every rung."""
    step = bind(attack)(problem.objective(Goal.log_odds), problem.origin, 0.025 / 255)
    return Ladder(lambda rows, rungs: step[rows] * each(rungs), start=400, leap=200, top=10_200)


def epsilon_ladder(problem: Problem, attack: Attack) -> Ladder:
    """Epsilon in steps of 0.001. The paper starts at 0.018; this starts where a linear model would fall."""
    steered = problem.objective(
        lambda goal, logits: straight_through(goal.log_odds(logits), goal.margin(logits))
    )
    margin, slope = score_and_gradient(steered, problem.origin)

    def noise(rows: Tensor, rungs: Tensor) -> Noise:
        origin, objective = problem[rows].origin, problem[rows].objective(Goal.log_odds)

        def sharing_the_first_gradient(attacked: Images) -> Tensor:
            return (
                dot(attacked, slope[rows]).flatten() if torch.equal(attacked, origin) else objective(attacked)
            )

        return bind(attack)(sharing_the_first_gradient, origin, each(rungs) * _EPSILON_A_RUNG)

    guess = -margin / (_EPSILON_A_RUNG * slope.abs().sum((1, 2, 3))).clamp_min(1e-30)
    lowest = 2 if problem.eight_bit else 1  # The first rung is under half a level.
    return Ladder(_remembered(noise), guess.clamp(lowest, 18).ceil().long(), leap=1, top=288, gallops=True)


def constant_ladder(problem: Problem, attack: Lbfgs) -> Ladder:
    """Szegedy et al.'s line search on c, a factor of the square root of 2 a rung."""
    problem, start = replace(problem, eight_bit=False), 20  # A line search cannot follow a rounded loss.

    def noise(rows: Tensor, rungs: Tensor) -> Noise:
        part, constant = problem[rows], attack.constant * 2 ** ((rungs - start) / 2)
        return bind(attack)(part.objective(Goal.log_likelihood), part.origin, 1, constant=constant)

    return Ladder(_remembered(noise), start, leap=8, top=start + 24)


def iteration_ladder(problem: Problem, attack: Cw) -> Ladder:
    """C&W's result after ever fewer iterations, which is ever larger. One run gives them all.

    A picture that a run does not fool gets another with ten times the constant. Shaping can undo even the
    first success, so the ladder goes on with the attempts of a run that does not stop at the boundary.
    """
    device = problem.images.device
    found: list[list[Noise]] = [[] for _ in range(len(problem))]
    for constant in (attack.constant * 10**power for power in range(5)):
        if rows := [row for row, noises in enumerate(found) if not noises]:
            runs = successes(
                problem[torch.tensor(rows, device=device)], bind(attack), ever_closer=True, constant=constant
            )
            for row, attempts in zip(rows, runs, strict=True):
                found[row] = attempts[::-1]

    @cache
    def overshoots(row: int, rate: float) -> list[Noise]:
        part = problem[torch.tensor([row], device=device)]
        settings = {"steps": _OVERSHOOTS, "rate": rate, "constant": 1e4, "confidence": torch.inf}
        return successes(part, bind(attack), ever_closer=False, **settings)[0]

    def at(row: int, rung: int) -> Noise:
        if rung <= len(found[row]):
            return found[row][rung - 1]
        run, place = divmod(rung - len(found[row]) - 1, _OVERSHOOTS)
        noises = overshoots(row, attack.rate * 4**run) or [torch.zeros_like(problem.images[0])]
        return noises[min(place, len(noises) - 1)]

    def noise(rows: Tensor, rungs: Tensor) -> Noise:
        return torch.stack([at(row, rung) for row, rung in zip(rows.tolist(), rungs.tolist(), strict=True)])

    start = torch.tensor([max(1, len(noises)) for noises in found], device=device)
    return Ladder(noise, start, leap=_OVERSHOOTS // 2, top=int(start.max()) + 4 * _OVERSHOOTS)


def stretch_ladder(noise: Noise) -> Ladder:
    """The noise as it is, then scaled up, to win back what shaping or rounding took from it."""
    return Ladder(
        lambda rows, rungs: noise[rows] * each(2 ** ((rungs - 1) / _STRETCHES_A_DOUBLING)),
        start=1,
        leap=_STRETCHES_A_DOUBLING,
        top=1 + 6 * _STRETCHES_A_DOUBLING,
    )


def _remembered(noise: Callable[[Tensor, Tensor], Noise]) -> Callable[[Tensor, Tensor], Noise]:
    """Attack once for each picture and rung, however many searches share the ladder."""
    known: dict[tuple[int, int], Noise] = {}

    def recall(rows: Tensor, rungs: Tensor) -> Noise:
        keys = list(zip(rows.tolist(), rungs.tolist(), strict=True))
        if new := [place for place, key in enumerate(keys) if key not in known]:
            known.update(zip([keys[place] for place in new], noise(rows[new], rungs[new]), strict=True))
        return torch.stack([known[key] for key in keys])

    return recall
