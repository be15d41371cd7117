"""Where sources meet the engine. Importing this imports torch."""

import ctypes
import logging
import platform
from collections.abc import Callable, Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache, partial
from itertools import chain

from sqlalchemy import Engine, select

from captcha_server.adversarial.crafting import Crafter
from captcha_server.adversarial.devices import choose_device, tiles_at_once
from captcha_server.adversarial.heads import Learner
from captcha_server.adversarial.networks import Network
from captcha_server.adversarial.tensors import Images, to_images
from captcha_server.balance import Direction
from captcha_server.corpus.sources import load_pictures
from captcha_server.db.schema import sources
from captcha_server.pool.admission import Candidate, examine
from captcha_server.pool.batches import BatchSize
from captcha_server.recipes import Recipe
from captcha_server.settings import Settings

_EXAMPLES_A_HEAD = 8
_MODELS_KEPT = 8
_CUDA_BATCHES_A_CLAIM = 4  # Or the GPU would idle while every batch is planned and encoded.

log = logging.getLogger(__name__)


class Workshop:
    """The models last used, with heads fitted on the corpus's categories as work calls for them."""

    def __init__(self, engine: Engine, settings: Settings) -> None:
        self.device = choose_device(settings.device)
        self.batch = BatchSize(settings, tiles_at_once(self.device))
        self.batches_a_claim = _CUDA_BATCHES_A_CLAIM if self.device.type == "cuda" else 1
        self._engine, self._settings = engine, settings
        self._loaded = lru_cache(_MODELS_KEPT)(self._load)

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
        keys, size = list(labels), min(len(labels), self.batch.size)
        *earlier, last = (keys[start : start + size] for start in range(0, len(keys), size))

        def craft(batch: Sequence[int]) -> Callable[[], list[Candidate]]:
            """Returns what is left to do, which can go on beside the next batch's crafting."""
            clean = to_images([pictures[key] for key in batch], self.device)
            ways = [labels[key] for key in batch]
            return partial(examine, crafter, clean, crafter.craft(clean, ways, pause), ways)

        with self.batch.in_hand(size), ThreadPoolExecutor(1) as encoder:
            crafter = self.crafter(recipe, examples, pause)
            encoding = [encoder.submit(craft(batch)) for batch in earlier]
            final = craft(last)()
            return dict(zip(keys, chain(*(batch.result() for batch in encoding), final), strict=True))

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
        network = Network.load(model, self.device, self._settings.models_dir, branch_gradient, rough)
        return Learner(network), {}

    def _examples(self, categories: Collection[int]) -> dict[int, Sequence[int]]:
        first = select(sources.c.id).order_by(sources.c.pixel_digest).limit(_EXAMPLES_A_HEAD)
        with self._engine.connect() as connection:
            found = {c: connection.scalars(first.where(sources.c.category_id == c)).all() for c in categories}
        return {category: source_ids for category, source_ids in found.items() if source_ids}
