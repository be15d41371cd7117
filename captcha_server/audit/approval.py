"""Recipe approval: a recipe serves a supply's sources only while a sample of its tiles passes a check.

Pass rates on a few dozen tiles swing too widely to judge by. Approval measures instead how much of the clean
pictures' evidence for their true category is left, to models that the recipe never saw.
"""

from typing import TYPE_CHECKING, NamedTuple

from sqlalchemy import Connection, Engine, func, select

from captcha_server.db import changing_pool
from captcha_server.db.schema import tiles, verdicts
from captcha_server.db.upserts import upsert
from captcha_server.errors import CaptchaError
from captcha_server.pool.recipe_book import SavedRecipe
from captcha_server.pool.serving import in_service
from captcha_server.pool.supplies import Supply
from captcha_server.settings import Settings

if TYPE_CHECKING:
    from captcha_server.audit.samples import Sample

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


def judge_recipe(engine: Engine, settings: Settings, supply: Supply, saved: SavedRecipe) -> Verdict | None:
    """The recipe's verdict, judged anew if the corpus has changed or its sample can be twice as large."""
    with engine.connect() as connection:
        verdict, corpus_now = read_verdicts(connection, supply).get(saved.id), supply.fingerprint(connection)
        needed = 2 * verdict.sources if verdict and verdict.fingerprint == corpus_now else 1
        made = connection.scalar(select(func.count()).where(tiles.c.recipe_id == saved.id)) or 0
        if needed > min(made, 2 * FULL_SAMPLE - 1):
            return verdict
        served = in_service(connection, supply.corpus, saved.id)
        if len(served) < needed:
            return verdict
        from captcha_server.audit.samples import draw_sample

        sample = draw_sample(connection, served, FULL_SAMPLE)
    evidence = _evidence(sample, saved, settings)
    verdict = Verdict(abs(evidence) <= MOST_EVIDENCE, evidence, min(len(served), FULL_SAMPLE), corpus_now)
    store_verdict(engine, supply, saved.id, verdict)
    return verdict


def approving_model(saved: SavedRecipe) -> str:
    for model in MODELS:
        if not saved.recipe.has_seen(model):
            return model
    raise CaptchaError(f"Recipe {saved} cannot be approved: it uses all of {', '.join(MODELS)}.")


def _evidence(sample: Sample, saved: SavedRecipe, settings: Settings) -> float:
    """The further from balance of the tiles as served and blurred, since a blur undoes fine noise."""
    import numpy as np

    from captcha_server.adversarial.devices import choose_device
    from captcha_server.audit.features import look
    from captcha_server.audit.views import BLURRED, PLAIN

    [sight] = look(
        approving_model(saved),
        [sample],
        choose_device(settings.device),
        settings.models_dir,
        views=(PLAIN, BLURRED),
    )
    category, decoy = np.array([(source.category, source.decoy) for source in sample.sources]).T
    # The means include each source itself, so that clean pictures score 1 even where categories look alike.
    means = np.array([sight.clean[category == index].mean(0) for index in range(len(sample.names))])
    axes = means[category] - means[decoy]  # Sources come in opposite pairs, so any common offset cancels.
    return max(
        (float((view * axes).sum() / (sight.clean * axes).sum()) for view in sight.views.values()), key=abs
    )
