"""A recipe, put together from its attack, shaping and models."""

from collections.abc import Hashable, Sequence
from pathlib import Path

import torch
from torch import Tensor

from captcha_server.adversarial import shaping
from captcha_server.adversarial.activation import activation_centres
from captcha_server.adversarial.attacks import bind
from captcha_server.adversarial.easing import ease
from captcha_server.adversarial.goals import Goal
from captcha_server.adversarial.least.problem import Problem
from captcha_server.adversarial.least.solving import least_noise
from captcha_server.adversarial.networks import Network
from captcha_server.adversarial.objectives import Head, decoy_objective, in_turn, together
from captcha_server.adversarial.tensors import Images, Noise
from captcha_server.adversarial.views import RandomViews
from captcha_server.recipes import Recipe

_LOGITS_A_UNIT = 20  # Spreads distances between unit vectors about as widely as a classifier's logits.

Labels = Sequence[tuple[Hashable, Hashable]]
"""Each picture's category and decoy, under the keys given to `Crafter.fit`."""


class Crafter:
    def __init__(self, recipe: Recipe, device: torch.device, models_dir: Path | None = None) -> None:
        self.recipe, self.device = recipe, device
        self._networks = {
            model: Network.load(model, device, models_dir, recipe.branch_gradient)
            for model in dict.fromkeys([*recipe.surrogates, recipe.judge])
        }
        self._means: dict[Hashable, dict[str, Tensor]] = {}

    def fit(self, category: Hashable, examples: Images) -> None:
        """Teach every model's head one category."""
        self._means[category] = {
            model: network.features(examples).mean(0) for model, network in self._networks.items()
        }

    def craft(self, clean: Images, labels: Labels) -> Images:
        """Pull each square picture towards its decoy."""
        recipe = self.recipe
        shape = shaping.Shape.of(recipe.shaping, clean, lambda: self._subject_centres(clean, labels))
        if recipe.least:
            return self._least(clean, labels, shape)
        steps: list[shaping.Step] = [shape, shaping.clarity_budget(clean, recipe.clarity)]
        views = RandomViews(clean, crop=recipe.crop, blurred=recipe.blurred, blur=recipe.blur)
        objectives = {
            model: decoy_objective(self._head(model, labels), clean, views, recipe.repel)
            for model in dict.fromkeys(recipe.surrogates)
        }
        ensemble = in_turn if recipe.ensemble == "in-turn" else together
        origin, epsilon = shape.origin(clean), recipe.epsilon / 255
        objective = shaping.shaped(ensemble([objectives[m] for m in recipe.surrogates]), clean, steps, origin)
        noise = bind(recipe.attack)(objective, origin, epsilon)
        tiles = self._within_budget(clean, shape(noise))
        return ease(self._head(recipe.judge, labels), clean, tiles, recipe.easing)

    def lean(self, tiles: Images, labels: Labels) -> Tensor:
        """How far the judge still favours each tile's truth: 1 for a typical clean picture, 0 for neither."""
        return self._head(self.recipe.judge, labels).lean(tiles)

    def _head(self, model: str, labels: Labels) -> Head:
        truth, decoy = (
            torch.stack([self._means[key][model] for key in keys]) for keys in zip(*labels, strict=True)
        )
        return Head(self._networks[model], truth, decoy)

    def _least(self, clean: Images, labels: Labels, shape: shaping.Shape) -> Images:
        """Just enough noise that the surrogates, together, find each picture's decoy the nearest category."""
        categories, models = list(self._means), list(dict.fromkeys(self.recipe.surrogates))
        means = [torch.stack([self._means[key][model] for key in categories]) for model in models]

        def nearness(images: Images) -> Tensor:
            features = [self._networks[model].features(images) for model in models]
            distances = [torch.cdist(*pair).square() for pair in zip(features, means, strict=True)]
            return -_LOGITS_A_UNIT * torch.stack(distances).mean(0)

        decoys = torch.tensor([categories.index(decoy) for _, decoy in labels], device=clean.device)
        problem = Problem(Goal(nearness, decoys, targeted=True), clean, shape, in_loop=True, eight_bit=True)
        return self._within_budget(clean, least_noise(problem, self.recipe.attack) - clean)

    def _within_budget(self, clean: Images, noise: Noise) -> Images:
        """Steps in YUV, and searches, can pass epsilon in RGB."""
        epsilon, budget = self.recipe.epsilon / 255, shaping.clarity_budget(clean, self.recipe.clarity)
        return shaping.add_shaped(clean, noise.clamp(-epsilon, epsilon), [budget])

    def _subject_centres(self, clean: Images, labels: Labels) -> Tensor:
        head = self._head(self.recipe.surrogates[0], labels)
        return activation_centres(head.network.backbone, head.lean, clean)
