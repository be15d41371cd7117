"""Suggesting a category for each unsorted picture. It is model-labelled until the operator confirms it."""

from collections.abc import Callable, Sequence
from itertools import accumulate

from sqlalchemy import Engine, select
from torch import Tensor
from torch.nn.functional import pad

from captcha_server.adversarial.batching import Batcher
from captcha_server.adversarial.devices import choose_device
from captcha_server.adversarial.language import SIGLIP, name_features
from captcha_server.adversarial.networks import Network
from captcha_server.adversarial.tensors import to_images
from captcha_server.corpus.categories import ensure_category, in_corpus
from captcha_server.corpus.editing import editing
from captcha_server.corpus.sources import load_pictures
from captcha_server.db.schema import Corpus, sources
from captcha_server.errors import CaptchaError
from captcha_server.settings import Settings

_LOGITS_A_COSINE = 117  # SigLIP's own scale.
# "None of these" competes as a name with this likeness to every picture. A picture and its own name mostly
# have 0.07 to 0.12, and a picture and the name of something much like it up to 0.067.
_LIKENESS_OF_NONE = 0.052
_PICTURES_AT_ONCE = 8


def choose(likeness: Tensor) -> tuple[Tensor, Tensor]:
    """Give each picture's confidence and choice, from its row of likenesses. Past the last name lies none."""
    confidences, choices = (
        (_LOGITS_A_COSINE * pad(likeness, (0, 1), value=_LIKENESS_OF_NONE)).softmax(1).max(1)
    )
    return confidences, choices


def suggest_categories(
    engine: Engine, settings: Settings, names: Sequence[str], progress: Callable[[float], object]
) -> int:
    """Suggest one of the names, or none of them, for each unsorted picture. Returns how many there were."""
    with engine.connect() as connection:
        unsorted = connection.scalars(select(sources.c.id).where(in_corpus(Corpus.UNSORTED))).all()
    if not unsorted:
        raise CaptchaError("There are no unsorted pictures.")
    device, texts = choose_device(settings.device), name_features(SIGLIP, names, settings.models_dir)
    assert texts is not None
    network = Network.load(SIGLIP, device, settings.models_dir)

    def suggest(source_ids: Sequence[int]) -> int:
        with engine.connect() as connection:
            if not (pictures := load_pictures(connection, source_ids)):
                return len(source_ids)
        likeness = network.embedding(to_images(list(pictures.values()), device)).cpu() @ texts.T
        confidences, choices = choose(likeness)
        with engine.begin() as connection:
            for source_id, confidence, choice in zip(
                pictures, confidences.tolist(), choices.tolist(), strict=True
            ):
                category_id = ensure_category(connection, Corpus.UNSORTED, [*names, ""][choice])
                still_unsorted = sources.update().where(sources.c.id == source_id, in_corpus(Corpus.UNSORTED))
                connection.execute(still_unsorted.values(category_id=category_id, confidence=confidence))
        return len(source_ids)

    batcher = Batcher(f"One picture for {SIGLIP}", lambda: _PICTURES_AT_ONCE)
    for done in accumulate(batcher.map(suggest, unsorted)):
        progress(done / len(unsorted))
    with editing(engine):  # Drops the suggestions that no picture has any more.
        return len(unsorted)
