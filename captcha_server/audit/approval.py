"""Recipe approval: a recipe serves a supply's sources only while a sample of its tiles passes a check.

Pass rates on a few dozen tiles swing too widely to judge by. Approval measures instead how much of the clean
pictures' evidence for their true category is left, to models that the recipe never saw.
"""

from typing import NamedTuple

from sqlalchemy import Connection, Engine, func, select
lazy import numpy as np

from captcha_server.db import changing_pool
from captcha_server.db.schema import tiles, verdicts
from captcha_server.db.upserts import upsert
from captcha_server.errors import CaptchaError
from captcha_server.pool.generator import Generator
from captcha_server.pool.recipe_book import SavedRecipe
from captcha_server.pool.serving import in_service
from captcha_server.pool.supplies import OWN, Supply
from captcha_server.recipes import Recipe
from captcha_server.scenes.names import OBJECTS
from captcha_server.settings import Settings
lazy from captcha_server.adversarial.devices import choose_device
lazy from captcha_server.adversarial.tensors import to_images
lazy from captcha_server.audit.features import FeatureReader
lazy from captcha_server.audit.samples import Sample, draw_sample
lazy from captcha_server.audit.views import BLURRED, PLAIN
lazy from captcha_server.pool.admission import decode

MOST_EVIDENCE = 0.6
FULL_SAMPLE = 48
MODELS = (
    "timm/efficientnet_b0.ra_in1k",
    "timm/mobilenetv3_large_100.ra_in1k",
    "timm/resnet50.a1_in1k",
    "google/vit-base-patch16-224",
)
"""The first that the recipe never saw is used."""

_ENOUGH_TO_GIVE_UP = 24


class Verdict(NamedTuple):
    passed: bool
    evidence: float
    """1 for clean pictures, 0 for balance, and -1 for tiles that look wholly like their decoys."""
    sources: int
    fingerprint: str

    @property
    def is_hopeless(self) -> bool:
        return not self.passed and self.sources >= _ENOUGH_TO_GIVE_UP

    def __str__(self) -> str:
        favoured = "true category" if self.evidence >= 0 else "decoy"
        return (
            f"is {'approved' if self.passed else 'not approved'}: on {self.sources} tiles, an unseen model "
            f"favours the {favoured} {abs(self.evidence):.0%} as much as on a clean picture, "
            f"and the limit is {MOST_EVIDENCE:.0%}"
        )


def read_verdicts(connection: Connection, supply: Supply) -> dict[int, Verdict]:
    rows = connection.execute(select(verdicts).where(verdicts.c.corpus == supply.corpus))
    return {row.recipe_id: Verdict(row.passed, row.evidence, row.sources, row.fingerprint) for row in rows}


def store_verdict(engine: Engine, supply: Supply, recipe_id: int, verdict: Verdict) -> None:
    with changing_pool(engine) as connection:
        connection.execute(
            upsert(connection, verdicts, {"recipe_id": recipe_id, "corpus": supply.corpus}, verdict._asdict())
        )


def judge_recipe(generator: Generator, supply: Supply, saved: SavedRecipe) -> Verdict | None:
    """Return the recipe's verdict on a supply, after judging it if that is due and possible."""
    if supply is OWN:
        return _judge_on_corpus(generator.engine, generator.settings, saved)
    return _judge_on_scenes(generator, supply, saved)


def _judge_on_scenes(generator: Generator, supply: Supply, saved: SavedRecipe) -> Verdict:
    """Scenes never run out, so the sample is made for the purpose, once."""
    with generator.engine.connect() as connection:
        if verdict := read_verdicts(connection, supply).get(saved.id):
            return verdict
    wanted = {number: (number, (number + 7) % len(OBJECTS)) for number in range(_ENOUGH_TO_GIVE_UP)}
    maker, model = generator.maker, approving_model(supply.applied(saved.recipe))
    made, scenes = maker.make(saved.recipe, supply.pictures(maker), wanted), supply.pictures(maker)
    served = to_images([decode(candidate.jpeg) for candidate in made.values()], maker.device)
    batch = scenes.load(wanted)
    left, whole = (
        scenes.lean(f"{model}@160", batch, each, lambda: None).sum() for each in (served, batch.clean)
    )
    verdict = Verdict(abs(evidence := float(left / whole)) <= MOST_EVIDENCE, evidence, len(made), "")
    store_verdict(generator.engine, supply, saved.id, verdict)
    return verdict


def _judge_on_corpus(engine: Engine, settings: Settings, saved: SavedRecipe) -> Verdict | None:
    """It is judged anew if the corpus has changed, or its sample can be twice as large."""
    supply = OWN
    with engine.connect() as connection:
        verdict, corpus_now = read_verdicts(connection, supply).get(saved.id), supply.fingerprint(connection)
        needed = 2 * verdict.sources if verdict and verdict.fingerprint == corpus_now else 1
        made = connection.scalar(select(func.count()).where(tiles.c.recipe_id == saved.id)) or 0
        if needed > min(made, 2 * FULL_SAMPLE - 1):
            return verdict
        served = in_service(connection, supply.corpus, saved.id)
        if len(served) < needed:
            return verdict
        sample = draw_sample(connection, served, FULL_SAMPLE)
    evidence = _evidence(sample, saved, settings)
    verdict = Verdict(abs(evidence) <= MOST_EVIDENCE, evidence, min(len(served), FULL_SAMPLE), corpus_now)
    store_verdict(engine, supply, saved.id, verdict)
    return verdict


def approving_model(recipe: Recipe) -> str:
    for model in MODELS:
        if not recipe.has_seen(model):
            return model
    raise CaptchaError(f"The recipe cannot be approved: it uses all of {', '.join(MODELS)}.")


def _evidence(sample: Sample, saved: SavedRecipe, settings: Settings) -> float:
    """The further from balance of the tiles as served and blurred, since a blur undoes fine noise."""
    reader = FeatureReader(approving_model(saved.recipe), choose_device(settings.device), settings.models_dir)
    seen = reader.read(sample, (PLAIN, BLURRED))
    category, decoy = np.array([(source.category, source.decoy) for source in sample.sources]).T
    # The means include each source itself, so that clean pictures score 1 even where categories look alike.
    means = np.array([seen.clean[category == index].mean(0) for index in range(len(sample.names))])
    axes = means[category] - means[decoy]  # Sources come in opposite pairs, so any common offset cancels.
    return max(
        (float((view * axes).sum() / (seen.clean * axes).sum()) for view in seen.views.values()), key=abs
    )
