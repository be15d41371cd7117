"""Where a supply's pictures meet the attack engine. Importing this imports torch."""

import ctypes
import logging
import platform
from collections.abc import Callable, Hashable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, lru_cache, partial

from sqlalchemy import Engine

from captcha_server.adversarial.batching import Batcher, batch_size
from captcha_server.adversarial.devices import choose_device
from captcha_server.adversarial.heads import Learner
from captcha_server.adversarial.networks import Network
from captcha_server.balance import Direction
from captcha_server.pool.admission import Candidate, examine
from captcha_server.pool.device_lock import limit_after_kill, noting_batch
from captcha_server.pool.pictures import CorpusPictures, FreshScenes, NumberedScenes, Pictures, SceneModels
from captcha_server.recipes import Recipe
from captcha_server.settings import Settings

_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_MODELS_KEPT = 10
_BYTES_A_TILE = 200 * 10**6  # Several times what the default recipe saves for its backward pass.
_CUDA_BATCHES_A_CLAIM = 4  # Or the GPU would idle while every batch is planned and encoded.

log = logging.getLogger(__name__)


class TileMaker:
    """The device, the models last used on it, and what loads each supply's pictures."""

    def __init__(self, engine: Engine, settings: Settings) -> None:
        self.device = choose_device(settings.device)
        if _GLIBC:  # Or each large tensor is mapped afresh, and page faults take a third of the time.
            _GLIBC.mallopt(_M_MMAP_THRESHOLD, 32 * 2**20)
            _GLIBC.mallopt(_M_TRIM_THRESHOLD, 256 * 2**20)
        self.batches_a_claim = _CUDA_BATCHES_A_CLAIM if self.device.type == "cuda" else 1
        self._settings, self._restores = settings, 0
        self._learner = lru_cache(_MODELS_KEPT)(self._load)
        self._limit_after_kill = limit_after_kill(settings)
        self._batchers: dict[Hashable, Batcher] = {}
        self.scene_models = SceneModels(settings, self.device, self._learner)
        self.corpus = CorpusPictures(engine, self.device, self._learner)

    @cached_property
    def fresh_scenes(self) -> FreshScenes:
        return FreshScenes(self.scene_models)

    @cached_property
    def numbered_scenes(self) -> NumberedScenes:
        return NumberedScenes(self.scene_models)

    def make(
        self,
        recipe: Recipe,
        pictures: Pictures,
        wanted: Mapping[int, Direction],
        pause: Callable[[], object] = lambda: None,
    ) -> dict[int, Candidate]:
        """A candidate for each source, unless it was removed. `pause` is called at every step."""
        keys, categories = list(wanted), {category for way in wanted.values() for category in way}

        def craft(some: Sequence[int]) -> Callable[[], dict[int, Candidate]]:
            """Craft a batch. Return a function that waits for its candidates."""
            found, clean, labels = pictures.load({key: wanted[key] for key in some})
            if not found:
                return dict
            crafter = pictures.crafter(recipe, categories, pause)
            crafted = crafter.craft(clean, labels, pause)

            def finish() -> dict[int, Candidate]:
                return dict(zip(found, examine(crafter, clean, crafted, labels), strict=True))

            # All but the last are encoded while the next is crafted.
            return finish if some[-1] == keys[-1] else encoder.submit(finish).result

        with ThreadPoolExecutor(1) as encoder:
            waiting = list(self.batcher(recipe).map(craft, keys))
            return {key: candidate for wait in waiting for key, candidate in wait().items()}

    def batcher(self, *recipes: Recipe) -> Batcher:
        """Return the batcher for these recipes. A heavy recipe must not shrink another's batches."""
        noting = partial(noting_batch, self._settings)
        new = Batcher("One tile of this recipe", self._tiles_at_once, self.release, noting)
        return self._batchers.setdefault(recipes, new)

    def release(self) -> None:
        """Free the models' memory."""
        self._learner.cache_clear()
        self.scene_models.release()
        if _GLIBC:
            _GLIBC.malloc_trim(0)  # Or it keeps the weights' pages, which no large tensor reuses.

    def notice_restores(self, restores: int) -> None:
        """After a restore, the heads are fitted on what the ids meant before it."""
        if restores != self._restores:
            self._restores = restores
            self.release()

    def _load(self, model: str, branch_gradient: float, rough: bool) -> Learner:
        log.info("Loading %s on %s. Its first use downloads it.", model, self.device)
        models_dir = self._settings.models_dir
        return Learner(Network.load(model, self.device, models_dir, branch_gradient, rough, self.release))

    def _tiles_at_once(self) -> int:
        # A GPU needs a large batch, or it waits for Python to launch its kernels.
        fitting = batch_size(self.device, cpu=6, mps=24, cuda=256, item_bytes=_BYTES_A_TILE)
        size = self._settings.batch_size or fitting
        return min(size, self._limit_after_kill or size)
