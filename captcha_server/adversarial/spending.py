"""Luo et al.'s other question: the most robust noise within a perceptual distance."""

from dataclasses import replace

from torch import Tensor

from captcha_server.adversarial.attacks import Attack, Greedy, Jsma, bind
from captcha_server.adversarial.distances import perceptual_distance
from captcha_server.adversarial.goals import Goal
from captcha_server.adversarial.least.early_stopping import run_until_stopped
from captcha_server.adversarial.least.problem import Problem
from captcha_server.adversarial.least.search import least_noise
from captcha_server.adversarial.tensors import Images, each
from captcha_server.adversarial.transformations import through_transformations
from captcha_server.errors import CaptchaError


def spend(problem: Problem, attack: Attack, distance: float, *, robust: bool = False) -> Images:
    """`robust` puts noise, JPEG, blur, contrast and brightness inside the loop.

    An attack that moves a few values at a time goes on until the distance is spent. Any other has its least
    noise scaled to the distance.
    """
    if not isinstance(attack, Greedy | Jsma):
        if robust:
            raise CaptchaError("Only the greedy, combined and jsma attacks can be made robust.")
        return scaled_to(problem, least_noise(problem, attack), distance)
    if robust:
        goal = replace(problem.goal, classifier=through_transformations(problem.goal.classifier))
        return problem.finished(
            run_until_stopped(replace(problem, goal=goal), bind(attack), _over_views, distance)
        )
    score = Goal.gap_from_afar if isinstance(attack, Greedy) else Goal.log_odds
    return problem.finished(run_until_stopped(problem, bind(attack), score, distance))


def scaled_to(problem: Problem, attacked: Images, distance: float) -> Images:
    spent = each(perceptual_distance(problem.images, attacked)).clamp_min(1e-9)
    noise = (attacked - problem.images) * (distance / spent)
    return (problem.images + ((noise * 255).trunc() / 255 if problem.eight_bit else noise)).clamp(0, 1)


def _over_views(goal: Goal, logits: Tensor) -> Tensor:
    """A likelihood levels off once a view is won, which leaves the budget to the views that are not."""
    return sum((goal.log_likelihood(view) for view in logits.unbind(1)), logits.new_zeros(()))
