"""Suggesting a category for each unsorted picture. It is model-labelled until the operator confirms it."""

from collections.abc import Callable, Sequence
from itertools import accumulate

from sqlalchemy import Engine, select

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

_LOGITS_A_COSINE = 100
_PICTURES_AT_ONCE = 8


def suggest_categories(
    engine: Engine, settings: Settings, names: Sequence[str], progress: Callable[[float], object]
) -> int:
    """Returns how many pictures got a suggestion. Its confidence is the model's, among these names."""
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
        confidences, choices = (_LOGITS_A_COSINE * likeness).softmax(1).max(1)
        with engine.begin() as connection:
            for source_id, confidence, choice in zip(
                pictures, confidences.tolist(), choices.tolist(), strict=True
            ):
                category_id = ensure_category(connection, Corpus.UNSORTED, names[choice])
                still_unsorted = sources.update().where(sources.c.id == source_id, in_corpus(Corpus.UNSORTED))
                connection.execute(still_unsorted.values(category_id=category_id, confidence=confidence))
        return len(source_ids)

    batcher = Batcher(f"One picture for {SIGLIP}", lambda: _PICTURES_AT_ONCE)
    for done in accumulate(batcher.map(suggest, unsorted)):
        progress(done / len(unsorted))
    with editing(engine):  # Drops the suggestions that no picture has any more.
        return len(unsorted)
