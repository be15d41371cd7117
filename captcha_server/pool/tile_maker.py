"""Where sources meet the engine. Importing this imports torch."""

import ctypes
import logging
import platform
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache, partial
from itertools import chain

from sqlalchemy import Engine, select

from captcha_server.adversarial.batching import Batcher, batch_size
from captcha_server.adversarial.crafting import Crafter
from captcha_server.adversarial.devices import choose_device
from captcha_server.adversarial.heads import Learner
from captcha_server.adversarial.networks import Network
from captcha_server.adversarial.tensors import Images, to_images
from captcha_server.balance import Direction
from captcha_server.corpus.sources import load_pictures
from captcha_server.db.schema import sources
from captcha_server.pool.admission import Candidate, examine
from captcha_server.pool.batches import limit_after_kill, noting_batch
from captcha_server.recipes import Recipe
from captcha_server.settings import Settings

_EXAMPLES_A_HEAD = 8
_MODELS_KEPT = 8
_BYTES_A_TILE = 200 * 10**6  # Several times what the default recipe saves for its backward pass.
_CUDA_BATCHES_A_CLAIM = 4  # Or the GPU would idle while every batch is planned and encoded.

log = logging.getLogger(__name__)


class TileMaker:
    """The models last used, with heads fitted on the corpus's categories as work calls for them."""

    def __init__(self, engine: Engine, settings: Settings) -> None:
        self.device = choose_device(settings.device)
        self.batches_a_claim = _CUDA_BATCHES_A_CLAIM if self.device.type == "cuda" else 1
        self._engine, self._settings = engine, settings
        self._loaded = lru_cache(_MODELS_KEPT)(self._load)
        self._limit_after_kill = limit_after_kill(settings)
        self._batchers: dict[Hashable, Batcher] = {}

    def batcher(self, *recipes: Recipe) -> Batcher:
        """Return the batcher for these recipes. A heavy recipe must not shrink another's batches."""
        noting = partial(noting_batch, self._settings)
        new = Batcher("One tile of this recipe", self._tiles_at_once, self.release, noting)
        return self._batchers.setdefault(recipes, new)

    def release(self) -> None:
        self._loaded.cache_clear()
        if platform.libc_ver()[0] == "glibc":
            ctypes.CDLL(None).malloc_trim(0)  # Or it keeps the weights' pages, which no large tensor reuses.

    def make(
        self, recipe: Recipe, wanted: Mapping[int, Direction], pause: Callable[[], object] = lambda: None
    ) -> dict[int, Candidate]:
        """A candidate for each source, unless its pictures were removed. `pause` is called at every step."""
        categories = {category for direction in wanted.values() for category in direction}
        examples = self._examples(categories)
        with self._engine.connect() as connection:
            pictures = load_pictures(connection, wanted)
        labels = {key: way for key, way in wanted.items() if key in pictures and set(way) <= set(examples)}
        if not labels:
            return {}
        keys = list(labels)

        def craft(batch: Sequence[int]) -> Callable[[], list[Candidate]]:
            """Craft a batch. Return a function that waits for its candidates."""
            crafter = self.crafter(recipe, examples, pause)
            clean = to_images([pictures[key] for key in batch], self.device)
            ways = [labels[key] for key in batch]
            finish = partial(examine, crafter, clean, crafter.craft(clean, ways, pause), ways)
            # All but the last are encoded while the next is crafted.
            return finish if batch[-1] == keys[-1] else encoder.submit(finish).result

        with ThreadPoolExecutor(1) as encoder:
            waiting = list(self.batcher(recipe).map(craft, keys))
            return dict(zip(keys, chain.from_iterable(wait() for wait in waiting), strict=True))

    def crafter(self, recipe: Recipe, categories: Collection[int], pause: Callable[[], object]) -> Crafter:
        return Crafter(
            recipe, lambda model, rough: self.learner(model, categories, pause, recipe.branch_gradient, rough)
        )

    def learner(
        self,
        model: str,
        categories: Collection[int],
        pause: Callable[[], object],
        branch_gradient: float = 1,
        rough: bool = False,
    ) -> Learner:
        learner, fitted_on = self._loaded(model, branch_gradient, rough)
        for category, source_ids in self._examples(categories).items():
            if fitted_on.get(category) != source_ids:
                learner.fit(category, self.images(source_ids))
                fitted_on[category] = source_ids
                pause()
        return learner

    def images(self, source_ids: Sequence[int]) -> Images:
        with self._engine.connect() as connection:
            pictures = load_pictures(connection, source_ids)
        return to_images([pictures[key] for key in source_ids if key in pictures], self.device)

    def _load(
        self, model: str, branch_gradient: float, rough: bool
    ) -> tuple[Learner, dict[int, Sequence[int]]]:
        log.info("Loading %s on %s. Its first use downloads it.", model, self.device)
        models_dir = self._settings.models_dir
        network = Network.load(model, self.device, models_dir, branch_gradient, rough, self.release)
        return Learner(network), {}

    def _tiles_at_once(self) -> int:
        # A GPU needs a large batch, or it waits for Python to launch its kernels.
        fitting = batch_size(self.device, cpu=6, mps=24, cuda=256, item_bytes=_BYTES_A_TILE)
        size = self._settings.batch_size or fitting
        return min(size, self._limit_after_kill or size)

    def _examples(self, categories: Collection[int]) -> dict[int, Sequence[int]]:
        first = select(sources.c.id).order_by(sources.c.pixel_digest).limit(_EXAMPLES_A_HEAD)
        with self._engine.connect() as connection:
            found = {c: connection.scalars(first.where(sources.c.category_id == c)).all() for c in categories}
        return {category: source_ids for category, source_ids in found.items() if source_ids}
