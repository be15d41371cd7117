"""Where jobs meet the engine. Importing this imports torch."""

import logging
from collections.abc import Sequence

from sqlalchemy import Engine, select

from captcha_server.adversarial.crafting import Crafter
from captcha_server.adversarial.devices import choose_device
from captcha_server.adversarial.tensors import to_images
from captcha_server.corpus.sources import load_pictures
from captcha_server.db.schema import sources
from captcha_server.pool.admission import Candidate, examine
from captcha_server.pool.jobs import Job
from captcha_server.pool.recipe_book import SavedRecipe
from captcha_server.settings import Settings

_EXAMPLES_A_HEAD = 8
_BATCH_SIZES = {"cpu": 6, "mps": 24, "cuda": 48}

log = logging.getLogger(__name__)


class Workshop:
    """One recipe's models, with heads fitted on the corpus's categories as jobs call for them."""

    def __init__(self, engine: Engine, settings: Settings, saved: SavedRecipe) -> None:
        device = choose_device(settings.device)
        log.info("Loading the models of recipe %s on %s. The first run downloads them.", saved, device)
        self.saved = saved
        self.batch_size = settings.batch_size or _BATCH_SIZES[device.type]
        self._engine = engine
        self._crafter = Crafter(saved.recipe, device, settings.models_dir)
        self._fitted_on: dict[int, Sequence[int]] = {}

    def make(self, jobs: Sequence[Job]) -> dict[Job, Candidate]:
        """A candidate for each job, unless its pictures were removed meanwhile."""
        fitted = {category for category in {c for job in jobs for c in job.direction} if self._fit(category)}
        with self._engine.connect() as connection:
            pictures = load_pictures(connection, [job.source_id for job in jobs])
        jobs = [job for job in jobs if job.source_id in pictures and fitted.issuperset(job.direction)]
        if not jobs:
            return {}
        clean = to_images([pictures[job.source_id] for job in jobs], self._crafter.device)
        labels = [job.direction for job in jobs]
        crafted = self._crafter.craft(clean, labels)
        return dict(zip(jobs, examine(self._crafter, clean, crafted, labels), strict=True))

    def _fit(self, category: int) -> bool:
        sample = (
            select(sources.c.id).where(sources.c.category_id == category).order_by(sources.c.pixel_digest)
        )
        with self._engine.connect() as connection:
            examples = load_pictures(connection, connection.scalars(sample.limit(_EXAMPLES_A_HEAD)).all())
        if examples and self._fitted_on.get(category) != sorted(examples):
            self._crafter.fit(category, to_images(list(examples.values()), self._crafter.device))
            self._fitted_on[category] = sorted(examples)
        return bool(examples)
