"""Noise that hides from models which of a scene's two objects is in front."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from msgspec import structs
from torch import Tensor

from captcha_server.adversarial import shaping
from captcha_server.adversarial.crafting import attacked, random_views, with_least_noise
from captcha_server.adversarial.filters import blur
from captcha_server.adversarial.fine_tuning import OrderNetwork
from captcha_server.adversarial.goals import Goal
from captcha_server.adversarial.heads import Learner
from captcha_server.adversarial.tensors import Images, Objective
from captcha_server.adversarial.views import RandomViews
from captcha_server.recipes import Recipe
from captcha_server.scenes.composing import Scenes, alone

_LOGITS_A_LEAN = 4
_WEAKEST_PULL, _STRONGEST_PULL = 0.0, 4.0
_TILES_TO_SETTLE = 100
_EXAMPLES_AN_OBJECT = 4
_FOCUS_SIGMA = 8
_RIM_WHITE, _RIM_SPARING = 0.9, 0.7
_LEAN_OF_AN_ORDER = 0.2  # How far the order moves a stock model, where 1 is one object against another.
_JUDGES_TARGET = -0.1  # A little past balance, since larger models move less than the small judge does.


class SceneLabel(NamedTuple):
    front: int
    behind: int
    swapped: Images
    """The very same scene with the other object in front, shaped [3, side, side]."""


def scene_labels(pairs: Iterable[Sequence[int]], scenes: Scenes) -> list[SceneLabel]:
    return [SceneLabel(pair[0], pair[1], twin) for pair, twin in zip(pairs, scenes.swapped, strict=True)]


@dataclass
class Pull:
    """How far past balance the stock surrogates are pulled, in leans.

    Too weak a pull leaves the truth, and too strong a one is read backwards. So it follows the judge.
    """

    strength: float = 2.0

    def calibrate(self, leans: Sequence[float]) -> None:
        moved = self.strength + sum(lean - _JUDGES_TARGET for lean in leans) / max(
            len(leans), _TILES_TO_SETTLE
        )
        self.strength = min(max(moved, _WEAKEST_PULL), _STRONGEST_PULL)


class SceneCrafter:
    def __init__(
        self, recipe: Recipe, learner: Callable[[str, bool], Learner], own: Sequence[OrderNetwork], pull: Pull
    ) -> None:
        """`learner` gives each stock model, fitted on the objects, and is told if it may be rough."""
        if recipe.own_surrogates and not own:  # Stock ones get every step, and the first grids are awaited.
            recipe = structs.replace(recipe, scene_steps=math.ceil(recipe.scene_steps / 2))
        self.recipe, self._own, self._pull = recipe.for_scenes(), own, pull
        self._stock = [learner(model, not recipe.least) for model in self.recipe.surrogates]
        self._judge = learner(self.recipe.judge, False)

    def craft(
        self, clean: Images, labels: Sequence[SceneLabel], pause: Callable[[], object] = lambda: None
    ) -> Images:
        """`pause` is called before every step."""
        recipe = self.recipe
        shape = shaping.Shape.of(recipe.shaping, clean, lambda: _overlap_centres(clean, labels))
        shape = replace(
            shape, mask=shape.mask * _near_overlap(clean, labels, recipe.scene_focus) * _off_rims(clean)
        )
        leans = [order_lean(learner, clean, labels) for learner in self._stock]
        if recipe.least:
            return with_least_noise(recipe, clean, _reversal(leans, clean, pause), shape)
        views = random_views(recipe, clean)
        stock = [
            self._balancing(lean, each.network.side, views)
            for each, lean in zip(self._stock, leans, strict=True)
        ]
        # Were every tile reversed, a solver like our own surrogates would pass by inverting its answers.
        signs = (recipe.scene_reversed - torch.rand(len(clean), device=clean.device)).sign()
        own = [_reversing(network, labels, signs, views) for network in self._own]
        return attacked(recipe, clean, [*own, *stock], shape, pause)

    def lean(self, clean: Images, tiles: Images, labels: Sequence[SceneLabel]) -> Tensor:
        return order_lean(self._judge, clean, labels)(tiles)

    def _balancing(self, lean: Objective, side: int, views: RandomViews) -> Objective:
        return lambda images: -(lean(views(images, side)) + self._pull.strength).square()


def order_lean(learner: Learner, clean: Images, labels: Sequence[SceneLabel]) -> Objective:
    """How far a stock model favours the true order: about 1 for a clean scene and -1 for its swapped twin."""
    head = learner.head([(("object", label.front), ("object", label.behind)) for label in labels])
    middle = (head.lean(clean) + head.lean(torch.stack([label.swapped for label in labels]))) / 2
    return lambda images: (head.lean(images) - middle) / _LEAN_OF_AN_ORDER


def fit_objects(learner: Learner, cut_outs: Tensor, pause: Callable[[], object] = lambda: None) -> Learner:
    """Give a stock model a mean for each object, from pictures of it alone."""
    generator = torch.Generator().manual_seed(0)
    for index in range(len(cut_outs)):
        if (key := ("object", index)) not in learner.means:
            learner.fit(key, alone(cut_outs, torch.full((_EXAMPLES_AN_OBJECT,), index), generator))
            pause()
    return learner


def _reversing(
    network: OrderNetwork, labels: Sequence[SceneLabel], signs: Tensor, views: RandomViews
) -> Objective:
    """The odds of the wrong order, or of the true one where the sign is negative."""
    pairs = torch.tensor([label[:2] for label in labels], device=labels[0].swapped.device)
    return lambda images: signs * network.frontness(views(images, network.side)).gather(1, pairs).diff()[:, 0]


def _reversal(leans: Sequence[Objective], clean: Images, pause: Callable[[], object]) -> Goal:
    """That the stock surrogates, together, favour the wrong order."""

    def logits(images: Images) -> Tensor:
        pause()
        lean = _LOGITS_A_LEAN * torch.stack([each(images) for each in leans]).mean(0)
        return torch.stack([lean, -lean], 1)

    return Goal(logits, torch.ones(len(clean), dtype=torch.long, device=clean.device), targeted=True)


def _overlap(clean: Images, labels: Sequence[SceneLabel]) -> Tensor:
    """1 where the order makes a difference, which is the same for a scene and its twin."""
    twins = torch.stack([label.swapped for label in labels])
    return (10 * (clean - twins).abs().amax(1, keepdim=True)).clamp(max=1)


def _near_overlap(clean: Images, labels: Sequence[SceneLabel], focus: float) -> Tensor:
    """A mask that is 1 on and around the overlap, and 1 - `focus` far from it."""
    nearness = blur(_overlap(clean, labels), _FOCUS_SIGMA)
    return (
        1 - focus + focus * (3 * nearness / nearness.amax((2, 3), keepdim=True).clamp_min(1e-9)).clamp(max=1)
    )


def _off_rims(clean: Images) -> Tensor:
    """A mask that spares the objects' white rims, from which people read the order."""
    rims = ((clean.amin(1, keepdim=True) - _RIM_WHITE) / (1 - _RIM_WHITE)).clamp(min=0)
    return 1 - _RIM_SPARING * (1.5 * blur(rims, 1)).clamp(max=1)


def _overlap_centres(clean: Images, labels: Sequence[SceneLabel]) -> Tensor:
    """A scene's subject is where its objects overlap. Returns (row, column) in shares of the sides."""
    differs = _overlap(clean, labels)[:, 0] + 1e-9
    places = (torch.arange(clean.shape[-1], device=clean.device) + 0.5) / clean.shape[-1]
    return torch.stack([differs.sum(2) @ places, differs.sum(1) @ places], 1) / differs.sum((1, 2))[:, None]
