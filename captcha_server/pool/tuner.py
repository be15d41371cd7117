"""Training and renewing the install's own surrogates, a few seconds at a time."""

import logging
import math
import time
from collections.abc import Callable

from sqlalchemy import select
from sqlalchemy.exc import OperationalError

from captcha_server.db.schema import Corpus, categories, sources, tile_pictures, tiles
from captcha_server.errors import CaptchaError
from captcha_server.pool.generator import Generator
from captcha_server.pool.own_surrogates import SURROGATE, newest_file, save_round
from captcha_server.pool.recipe_book import list_recipes
from captcha_server.pool.serving import chosen_recipes, servable
from captcha_server.scenes.names import OBJECTS
lazy from captcha_server.adversarial.batching import Batcher
lazy from captcha_server.adversarial.fine_tuning import (
    OrderNetwork,
    Training,
    finished_tiles,
    rough_scenes,
    with_some,
)

_SECONDS_AT_A_TIME = 3  # About as long as a batch of tiles, with which it takes turns.
_SCENES_BEFORE_TUNING, _SHARE_OF_A_SMALL_POOL = 250, 0.7
_SECONDS_BETWEEN_RENEWALS = 24 * 3600
_SECONDS_AFTER_A_FAULT = 600
_RENEWAL_SHARE = 0.25
_FINISHED_TILES = 2000

log = logging.getLogger(__name__)


class Tuner:
    def __init__(self, generator: Generator) -> None:
        self._generator, self._settings = generator, generator.settings
        self._in_hand: tuple[str, Training] | None = None
        self._rests_until = 0.0

    def work_a_while(self, pause: Callable[[], object]) -> bool:
        """For the background task. False if none is due, or while the pool is small enough to be learned."""
        with self._generator.engine.connect() as connection:
            in_service = max(servable(connection, Corpus.SCENES).sizes.values(), default=0)
        is_stocked = in_service >= min(_SCENES_BEFORE_TUNING, _SHARE_OF_A_SMALL_POOL * self._settings.scenes)
        if not is_stocked or time.monotonic() < self._rests_until or not (due := self.due()):
            return False
        try:
            self.train(due[0], lambda _: pause(), _SECONDS_AT_A_TIME)
        except OperationalError, OSError:
            raise
        except Exception as error:
            self._in_hand, self._rests_until = None, time.monotonic() + _SECONDS_AFTER_A_FAULT
            log.error(
                "Fine-tuning will be tried again. %s", error, exc_info=not isinstance(error, CaptchaError)
            )
        return True

    def due(self) -> list[str]:
        """The chosen recipes' own surrogates that are untrained, and then those that are due for renewal."""
        book = list_recipes(self._generator.engine)
        with self._generator.engine.connect() as connection:
            chosen = chosen_recipes(connection)
            if tiled := servable(connection, Corpus.SCENES).sizes.keys():
                chosen &= tiled  # A site's own recipe may only ever serve its own pictures.
        models = dict.fromkeys(m for saved in book if saved.id in chosen for m in saved.recipe.own_surrogates)
        files = {model: newest_file(self._settings, SURROGATE, model) for model in models}
        return [model for model, file in files.items() if not file] + [
            model
            for model, file in files.items()
            if file and abs(time.time() - file.path.stat().st_mtime) > _SECONDS_BETWEEN_RENEWALS
        ]

    def train(self, model: str, progress: Callable[[float], object], seconds: float = math.inf) -> None:
        """Go on with the model's next round for so long, and save it once it is done."""
        if not self._in_hand or self._in_hand[0] != model:
            self._in_hand = model, self._begin(model)
        training, until = self._in_hand[1], time.monotonic() + seconds
        batcher = Batcher(f"Fine-tuning {model}", release=self._generator.maker.release)
        while training.share_done < 1 and time.monotonic() < until:
            batcher.run(training.step)
            progress(training.share_done)
        if training.share_done == 1:
            save_round(self._settings, SURROGATE, model, training)
            self._in_hand = None
            log.info("Fine-tuned %s on scenes.", model)

    def _begin(self, model: str) -> Training:
        maker, earlier = self._generator.maker, newest_file(self._settings, SURROGATE, model)
        log.info("%s %s on scenes.", "Renewing" if earlier else "Fine-tuning", model)
        maker.scene_models.bank.fill()
        network = (
            earlier.load(self._settings)
            if earlier
            else OrderNetwork(model, len(OBJECTS), self._settings.models_dir)
        )
        examples = rough_scenes(maker.scene_models.bank, network.side)
        if earlier and (labelled := self._finished_tiles()):  # It learns what the noise itself gives away.
            examples = with_some(finished_tiles(labelled, maker.device), examples)
        count = self._settings.tuning_scenes * (_RENEWAL_SHARE if earlier else 1)
        return Training(network, examples, round(count), maker.device)

    def _finished_tiles(self) -> list[tuple[bytes, int, int]]:
        """The newest tiles of scenes, each with the numbers of its objects in front and behind."""
        decoys = categories.alias()
        newest = (
            select(tile_pictures.c.jpeg, categories.c.name, decoys.c.name)
            .select_from(tile_pictures.join(tiles).join(sources))
            .join(categories, categories.c.id == sources.c.category_id)
            .join(decoys, decoys.c.id == sources.c.decoy_id)
            .where(categories.c.corpus == Corpus.SCENES)
            .order_by(tiles.c.id.desc())
        )
        with self._generator.engine.connect() as connection:
            rows = connection.execute(newest.limit(_FINISHED_TILES))
            return [(jpeg, OBJECTS.index(front), OBJECTS.index(behind)) for jpeg, front, behind in rows]
