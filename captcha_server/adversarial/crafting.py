"""A recipe, put together from its attack, shaping and models."""

from collections.abc import Hashable, Sequence
from pathlib import Path

import torch
from msgspec.structs import asdict
from torch import Tensor

from captcha_server.adversarial import shaping
from captcha_server.adversarial.attacks import ATTACKS
from captcha_server.adversarial.easing import ease
from captcha_server.adversarial.networks import Network
from captcha_server.adversarial.objectives import Head, decoy_objective, in_turn, together
from captcha_server.adversarial.tensors import Images
from captcha_server.adversarial.views import RandomViews
from captcha_server.recipes import Recipe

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
        views = RandomViews(clean, crop=recipe.crop, blurred=recipe.blurred, blur=recipe.blur)
        objectives = {
            model: decoy_objective(self._head(model, labels), clean, views, recipe.repel)
            for model in dict.fromkeys(recipe.surrogates)
        }
        ensemble = in_turn if recipe.ensemble == "in-turn" else together
        steps = shaping_steps(recipe, clean)
        objective = shaping.shaped(ensemble([objectives[model] for model in recipe.surrogates]), clean, steps)
        noise = ATTACKS[type(recipe.attack)](objective, clean, recipe.epsilon / 255, **asdict(recipe.attack))
        return ease(
            self._head(recipe.judge, labels), clean, shaping.add_shaped(clean, noise, steps), recipe.easing
        )

    def lean(self, tiles: Images, labels: Labels) -> Tensor:
        """How far the judge still favours each tile's truth: 1 for a typical clean picture, 0 for neither."""
        return self._head(self.recipe.judge, labels).lean(tiles)

    def _head(self, model: str, labels: Labels) -> Head:
        truth, decoy = (
            torch.stack([self._means[key][model] for key in keys]) for keys in zip(*labels, strict=True)
        )
        return Head(self._networks[model], truth, decoy)


def shaping_steps(recipe: Recipe, clean: Images) -> list[shaping.Shaping]:
    steps = [shaping.chroma_scaling(recipe.alpha)]
    if recipe.mask:
        steps.append(shaping.gaussian_mask(clean, recipe.mask))
    if recipe.sensitivity:
        steps.append(shaping.sensitivity_mask(clean, recipe.sensitivity))
    return [*steps, shaping.clarity_budget(clean, recipe.clarity)]
