"""Each supply's pictures as tensors, and the models that craft them. Importing this imports torch."""

import time
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import torch
from sqlalchemy import Engine, select
from torch import Tensor

from captcha_server.adversarial.batching import Batcher
from captcha_server.adversarial.crafting import Crafter
from captcha_server.adversarial.fine_tuning import OrderNetwork
from captcha_server.adversarial.heads import Learner
from captcha_server.adversarial.scene_crafting import (
    Pull,
    SceneCrafter,
    fit_objects,
    order_lean,
    scene_labels,
)
from captcha_server.adversarial.tensors import Images, Objective, to_images
from captcha_server.balance import Direction
from captcha_server.corpus.sources import load_pictures
from captcha_server.db.schema import sources
from captcha_server.pool.admission import AnyCrafter
from captcha_server.pool.own_surrogates import TunedFile, ready_surrogates
from captcha_server.recipes import Recipe
from captcha_server.scenes.bank import CutOutBank, plain_scenes
from captcha_server.scenes.composing import Scenes
from captcha_server.settings import Settings
lazy from captcha_server.scenes.rendering import render_all

_EXAMPLES_A_HEAD = 8
_NUMBERED_KEPT = 32
_SCENES_A_RENEWAL, _SECONDS_A_RENEWAL = 144, 15

type Learners = Callable[[str, float, bool], Learner]
"""Gives a model by its name, the share of the gradient for its residual branches, and whether it is rough."""
type Pause = Callable[[], object]


class Batch(NamedTuple):
    keys: list[int]
    clean: Images
    labels: Sequence[Any]

    def rows(self, rows: Sequence[int]) -> Batch:
        return Batch(
            [self.keys[row] for row in rows], self.clean[list(rows)], [self.labels[row] for row in rows]
        )


class Pictures(Protocol):
    def load(self, wanted: Mapping[int, Direction]) -> Batch:
        """Those of the sources that still exist."""

    def crafter(self, recipe: Recipe, categories: Collection[int], pause: Pause) -> AnyCrafter: ...

    def lean(self, model: str, batch: Batch, tiles: Images, pause: Pause) -> Tensor:
        """Where a model puts each tile: about 1 at the truth and -1 at the decoy."""


class CorpusPictures:
    """The operator's pictures. Heads are fitted on their categories as work calls for them."""

    def __init__(self, engine: Engine, device: torch.device, learners: Learners) -> None:
        self._engine, self._device, self._learners = engine, device, learners

    def load(self, wanted: Mapping[int, Direction]) -> Batch:
        examples = self._examples({category for way in wanted.values() for category in way})
        keys, clean = self.images([key for key, way in wanted.items() if set(way) <= examples.keys()])
        return Batch(keys, clean, [wanted[key] for key in keys])

    def crafter(self, recipe: Recipe, categories: Collection[int], pause: Pause) -> Crafter:
        return Crafter(
            recipe,
            lambda model, rough: self._fitted(
                self._learners(model, recipe.branch_gradient, rough), categories, pause
            ),
        )

    def lean(self, model: str, batch: Batch, tiles: Images, pause: Pause) -> Tensor:
        categories = {category for way in batch.labels for category in way}
        learner = self._fitted(self._learners(model, 1, False), categories, pause)
        return _in_parts(lambda part: learner.head(part.labels).lean, batch, tiles)

    def images(self, source_ids: Sequence[int]) -> tuple[list[int], Images]:
        with self._engine.connect() as connection:
            pictures = load_pictures(connection, source_ids)
        keys = [key for key in source_ids if key in pictures]
        return keys, to_images([pictures[key] for key in keys], self._device) if keys else torch.empty(0)

    def _fitted(self, learner: Learner, categories: Collection[int], pause: Pause) -> Learner:
        for category, source_ids in self._examples(categories).items():
            if learner.fitted_on.get(category) != source_ids:
                learner.fit(category, self.images(source_ids)[1])
                learner.fitted_on[category] = source_ids
                pause()
        return learner

    def _examples(self, categories: Collection[int]) -> dict[int, Sequence[int]]:
        first = select(sources.c.id).order_by(sources.c.pixel_digest).limit(_EXAMPLES_A_HEAD)
        with self._engine.connect() as connection:
            found = {c: connection.scalars(first.where(sources.c.category_id == c)).all() for c in categories}
        return {category: source_ids for category, source_ids in found.items() if source_ids}


class SceneModels:
    """The cut-outs, models and calibration that all scenes on one device share."""

    def __init__(self, settings: Settings, device: torch.device, learners: Learners) -> None:
        self._settings, self._device, self._learners = settings, device, learners
        self._own: dict[tuple[str, float], tuple[TunedFile, OrderNetwork]] = {}
        self.pulls: dict[Recipe, Pull] = defaultdict(Pull)

    @cached_property
    def bank(self) -> CutOutBank:
        return CutOutBank(lambda: torch.from_numpy(render_all()), self._device)

    def learner(self, model: str, branch_gradient: float, rough: bool, pause: Pause) -> Learner:
        return fit_objects(self._learners(model, branch_gradient, rough), self.bank.cut_outs, pause)

    def own_surrogates(self, recipe: Recipe) -> list[OrderNetwork]:
        networks = []
        for file in ready_surrogates(self._settings, recipe):
            key = file.model, recipe.branch_gradient
            if key not in self._own or self._own[key][0] != file:
                network = file.load(self._settings)
                network.freeze(self._device, recipe.branch_gradient, rough=True)
                self._own[key] = file, network
            networks.append(self._own[key][1])
        return networks

    def release(self) -> None:
        self._own.clear()


class _ScenePictures:
    def __init__(self, models: SceneModels) -> None:
        self._models = models

    def pull(self, recipe: Recipe) -> Pull:
        return self._models.pulls[recipe]

    def crafter(self, recipe: Recipe, categories: Collection[int], pause: Pause) -> SceneCrafter:
        return SceneCrafter(
            recipe,
            lambda model, rough: self._models.learner(model, recipe.branch_gradient, rough, pause),
            self._models.own_surrogates(recipe),
            self.pull(recipe),
        )

    def lean(self, model: str, batch: Batch, tiles: Images, pause: Pause) -> Tensor:
        learner = self._models.learner(model, 1, False, pause)
        return _in_parts(lambda part: order_lean(learner, part.clean, part.labels), batch, tiles)


class FreshScenes(_ScenePictures):
    """Scenes for the pool, from secret random numbers and cut-outs that keep changing."""

    _composed, _renewed_at = 0, 0.0

    def load(self, wanted: Mapping[int, Direction]) -> Batch:
        self._composed += len(wanted)
        # A GPU would wait for the renderer, so there is a limit in time as well.
        if self._composed >= _SCENES_A_RENEWAL and time.monotonic() > self._renewed_at + _SECONDS_A_RENEWAL:
            self._models.bank.renew()
            self._composed, self._renewed_at = 0, time.monotonic()
        return _batch(wanted, self._models.bank.scenes(torch.tensor(list(wanted.values()))))


class NumberedScenes(_ScenePictures):
    """Scenes for the lab, for approval and for studies. A number gives the same scene while this lives."""

    def __init__(self, models: SceneModels) -> None:
        super().__init__(models)
        self._cut_outs = models.bank.cut_outs
        self._composed: dict[tuple[int, Direction], Scenes] = {}

    def load(self, wanted: Mapping[int, Direction]) -> Batch:
        for number, way in wanted.items():
            if (number, way) not in self._composed:
                pair, generator = torch.tensor([way]), torch.Generator().manual_seed(number)
                scene = plain_scenes(self._cut_outs, pair, generator)
                self._composed[number, way] = self._models.bank.completed(scene, pair)
        each = [self._composed[key] for key in wanted.items()]
        # Seeds give the rest again, but not those that needed other cut-outs.
        self._composed = dict(list(self._composed.items())[-_NUMBERED_KEPT:])
        return _batch(wanted, Scenes(*map(torch.cat, zip(*each, strict=True))))


def _batch(wanted: Mapping[int, Direction], scenes: Scenes) -> Batch:
    return Batch(list(wanted), scenes.images, scene_labels(wanted.values(), scenes))


def _in_parts(lean_of: Callable[[Batch], Objective], batch: Batch, tiles: Images) -> Tensor:
    batcher = Batcher("Judging one tile", lambda: len(tiles))
    return torch.cat(
        list(batcher.map(lambda rows: lean_of(batch.rows(rows))(tiles[list(rows)]), range(len(tiles))))
    )
