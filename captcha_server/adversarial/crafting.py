"""A recipe, put together from its attack, shaping and models."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from captcha_server.adversarial import shaping
from captcha_server.adversarial.activation import activation_centres
from captcha_server.adversarial.attacks import bind
from captcha_server.adversarial.compression import through_jpeg
from captcha_server.adversarial.goals import Goal
from captcha_server.adversarial.heads import Head, Labels, Learner
from captcha_server.adversarial.least.problem import Problem
from captcha_server.adversarial.least.search import least_noise
from captcha_server.adversarial.objectives import decoy_objective, ease, in_turn, together
from captcha_server.adversarial.tensors import Images, Noise, Objective
from captcha_server.adversarial.views import RandomViews
from captcha_server.recipes import Recipe

_LOGITS_A_UNIT = 20  # Spreads distances between unit vectors about as widely as a classifier's logits.


class Crafter:
    def __init__(self, recipe: Recipe, learner: Callable[[str, bool], Learner]) -> None:
        """`learner` gives each model, fitted on the pictures' categories, and is told if it may be rough."""
        self.recipe = recipe
        self._learners = {
            model: learner(model, not recipe.least and model != recipe.judge)
            for model in dict.fromkeys([*recipe.surrogates, recipe.judge])
        }

    def craft(self, clean: Images, labels: Labels, pause: Callable[[], object] = lambda: None) -> Images:
        """Pull each square picture towards its decoy. `pause` is called before every step."""
        recipe = self.recipe
        shape = shaping.Shape.of(recipe.shaping, clean, lambda: self._subject_centres(clean, labels))
        if recipe.least:
            return with_least_noise(recipe, clean, self._goal(labels, clean.device, pause), shape)
        views = random_views(recipe, clean)
        objectives = {
            model: decoy_objective(
                self._head(model, labels), clean, views, recipe.repel, recipe.convnet_blurred
            )
            for model in dict.fromkeys(recipe.surrogates)
        }
        tiles = attacked(recipe, clean, [objectives[model] for model in recipe.surrogates], shape, pause)
        return ease(self._head(recipe.judge, labels), clean, tiles, recipe.easing)

    def lean(self, clean: Images, tiles: Images, labels: Labels) -> Tensor:
        """How far the judge still favours each tile's truth: 1 for a typical clean picture, 0 for neither."""
        return self._head(self.recipe.judge, labels).lean(tiles)

    def _head(self, model: str, labels: Labels) -> Head:
        return self._learners[model].head(labels)

    def _goal(self, labels: Labels, device: torch.device, pause: Callable[[], object]) -> Goal:
        """That the surrogates, together, find each picture's decoy the batch's nearest."""
        learners = [self._learners[model] for model in dict.fromkeys(self.recipe.surrogates)]
        categories = list(dict.fromkeys(key for label in labels for key in label))
        means = [torch.stack([learner.means[key] for key in categories]) for learner in learners]

        def nearness(images: Images) -> Tensor:
            pause()
            features = [learner.network.features(images) for learner in learners]
            distances = [torch.cdist(*pair).square() for pair in zip(features, means, strict=True)]
            return -_LOGITS_A_UNIT * torch.stack(distances).mean(0)

        decoys = torch.tensor([categories.index(decoy) for _, decoy in labels], device=device)
        return Goal(nearness, decoys, targeted=True)

    def _subject_centres(self, clean: Images, labels: Labels) -> Tensor:
        head = self._head(self.recipe.surrogates[0], labels)
        return activation_centres(head.network.backbone, head.lean, clean)


def random_views(recipe: Recipe, clean: Images) -> RandomViews:
    return RandomViews(
        clean, crop=recipe.crop, blurred=recipe.blurred, blur=recipe.blur, variety=recipe.variety
    )


def attacked(
    recipe: Recipe,
    clean: Images,
    objectives: Sequence[Objective],
    shape: shaping.Shape,
    pause: Callable[[], object],
) -> Images:
    """The pictures with the noise by which the recipe's attack raises the objectives."""
    seen = (in_turn if recipe.ensemble == "in-turn" else together)(objectives)
    if recipe.recompression:
        seen = through_jpeg(seen, recipe.recompression, recipe.quality)
    origin, budget = shape.origin(clean), shaping.clarity_budget(clean, recipe.clarity)
    objective = shaping.shaped(seen, clean, [shape, budget], origin)

    def pausing(images: Images) -> Tensor:
        pause()
        return objective(images)

    return _within_budget(recipe, clean, shape(bind(recipe.attack)(pausing, origin, recipe.epsilon / 255)))


def with_least_noise(recipe: Recipe, clean: Images, goal: Goal, shape: shaping.Shape) -> Images:
    problem = Problem(goal, clean, shape, in_loop=True, eight_bit=True)
    return _within_budget(recipe, clean, least_noise(problem, recipe.attack) - clean)


def _within_budget(recipe: Recipe, clean: Images, noise: Noise) -> Images:
    """Steps in YUV, and searches, can pass epsilon in RGB."""
    epsilon, budget = recipe.epsilon / 255, shaping.clarity_budget(clean, recipe.clarity)
    return shaping.add_shaped(clean, noise.clamp(-epsilon, epsilon), [budget])
