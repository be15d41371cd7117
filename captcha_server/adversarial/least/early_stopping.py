"""Early stopping: objectives that watch an attack's attempts, so that no attack judges its own success."""

from collections.abc import Callable
from contextlib import suppress

import torch
from torch import Tensor

from captcha_server.adversarial.distances import perceptual_distance, sensitivity_map
from captcha_server.adversarial.goals import Score
from captcha_server.adversarial.least.problem import Problem
from captcha_server.adversarial.tensors import Images, Noise, l2


class _AllStoppedError(Exception):
    pass


def run_until_stopped(
    problem: Problem, attack: Callable[..., Noise], score: Score, distance: float | None = None
) -> Noise:
    """Stop each picture at its first success or, given a perceptual distance, at its last attempt within it.

    A picture that has stopped no longer goes through the classifier.
    """
    origin, kept = problem.origin, torch.zeros_like(problem.images)
    sensitivity = sensitivity_map(problem.images) if distance else None
    rows = torch.arange(len(problem), device=origin.device)

    def objective(attacked: Images) -> Tensor:
        nonlocal rows
        part, noise = problem[rows], attacked[rows] - origin[rows]
        logits = part.goal.classifier(part.seen(noise))
        scores = logits.new_zeros(len(problem)).index_put((rows,), score(part.goal, logits))
        if distance and sensitivity is not None:
            going = perceptual_distance(part.images, part.finished(noise), sensitivity[rows]) <= distance
            kept[rows[going]] = noise.detach()[going]
        else:
            going = ~part.goal.met(logits)
            kept[rows] = noise.detach()
        rows = rows[going]
        if not len(rows):
            raise _AllStoppedError
        return scores

    with suppress(_AllStoppedError):
        objective(origin + attack(objective, origin, 1))
    return kept


def successful_attempts(
    problem: Problem, attack: Callable[..., Noise], *, ever_closer: bool, **settings: float
) -> list[list[Noise]]:
    """Run an attack on the margin, and list each picture's successful attempts, or only its records."""
    origin, goal = problem.origin, problem.goal
    found: list[list[Noise]] = [[] for _ in range(len(problem))]
    least = [torch.inf] * len(problem)

    def objective(attacked: Images) -> Tensor:
        seen = problem.seen(attacked - origin)
        margin, sizes = goal.margin(goal.classifier(seen)), l2(seen.detach() - problem.images).tolist()
        for row in (margin > 0).nonzero()[:, 0].tolist():
            if sizes[row] < least[row] or not ever_closer:
                least[row] = sizes[row]
                found[row].append(attacked[row].detach() - origin[row])
        return margin

    attack(objective, origin, 1, **settings)
    return found
