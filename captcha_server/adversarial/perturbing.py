"""The way in from Python: any attack, on any torch classifier, with any shaping."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from captcha_server.adversarial.distances import paper_areas
from captcha_server.adversarial.goals import Goal
from captcha_server.adversarial.least.problem import Problem
from captcha_server.adversarial.least.search import least_noise
from captcha_server.adversarial.spending import spend
from captcha_server.adversarial.tensors import Images, each, rounded
from captcha_server.errors import CaptchaError
from captcha_server.recipes import PERTURBATIONS, vary


@dataclass(frozen=True)
class Outcome:
    images: Images
    """Where `fooled` is false, the picture as it was given."""
    fooled: Tensor
    before: Tensor
    after: Tensor
    """The classifier's classes for the pictures as given, and for `images`, in its first view."""


def perturb(
    classifier: Callable[[Images], Tensor],
    images: Images,
    attack: str = "minimal",
    *,
    labels: Tensor | Sequence[int] | None = None,
    targets: Tensor | Sequence[int] | None = None,
    eight_bit: bool = True,
    spend_distance: float | None = None,
    robust: bool = False,
    **settings: object,
) -> Outcome:
    """The least noise that moves each picture to its target, or off its label (by default the predicted).

    `classifier` maps pictures in [0, 1] to logits. If those are shaped (picture, view, class), every view
    must be fooled. `settings` change the attack's own and its shaping. With `spend_distance`,
    the attack goes on past success to that perceptual distance for each 32x32 pixels.
    """
    if attack not in PERTURBATIONS:
        raise CaptchaError(f"There is no attack {attack!r}. Choose from {', '.join(PERTURBATIONS)}.")
    chosen = vary(PERTURBATIONS[attack], settings)
    if robust and not spend_distance:
        raise CaptchaError("A robust attack needs a distance to spend.")
    _check(classifier, images)
    images = rounded(images.detach()) if eight_bit else images.detach()
    with torch.no_grad():
        logits = classifier(images)
    goal = _goal(classifier, logits, labels, targets)
    problem = Problem.of(goal, images, chosen, eight_bit=eight_bit)
    if spend_distance:
        attacked = spend(problem, chosen.attack, spend_distance * paper_areas(images), robust=robust)
    else:
        attacked = least_noise(problem, chosen.attack)
    # No attack vouches for itself.
    attacked = rounded(attacked) if eight_bit else attacked
    with torch.no_grad():
        verdict = classifier(attacked)
    fooled = goal.met(verdict)
    before, after = (scores.argmax(-1).view(len(images), -1)[:, 0] for scores in (logits, verdict))
    return Outcome(attacked.where(each(fooled), images), fooled, before, after.where(fooled, before))


def _check(classifier: object, images: Images) -> None:
    if isinstance(classifier, torch.nn.Module) and any(module.training for module in classifier.modules()):
        raise CaptchaError("The classifier is in training mode. Call its eval() first.")
    if images.dim() != 4 or images.shape[1] not in (1, 3) or not len(images):
        raise CaptchaError(
            f"Pictures must be shaped (batch, 1 or 3, height, width), not {tuple(images.shape)}."
        )
    if not (images.is_floating_point() and images.min() >= 0 and images.max() <= 1):
        raise CaptchaError(
            "Pictures must be floats from 0 to 1. Put any normalisation inside the classifier."
        )


def _goal(
    classifier: Callable[[Images], Tensor],
    logits: Tensor,
    labels: Tensor | Sequence[int] | None,
    targets: Tensor | Sequence[int] | None,
) -> Goal:
    given = labels if targets is None else targets
    predicted = logits.argmax(-1)
    if given is None:
        return Goal(classifier, predicted)
    classes = torch.as_tensor(given, device=logits.device).long()
    if classes.shape != logits.shape[:1] or classes.min() < 0 or classes.max() >= logits.shape[-1]:
        raise CaptchaError(f"Give one class for each picture, from 0 to {logits.shape[-1] - 1}.")
    in_every_view = classes if predicted.dim() == 1 else classes[:, None].expand_as(predicted)
    return Goal(classifier, in_every_view, targeted=targets is not None)
