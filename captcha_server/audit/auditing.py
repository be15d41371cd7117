"""A whole audit: every solver against a sample of each recipe's tiles. Importing this imports torch."""

from collections.abc import Callable, Iterator, Sequence
from itertools import chain

import torch
from msgspec.structs import replace
from sqlalchemy import Engine

from captcha_server.adversarial.devices import choose_device
from captcha_server.adversarial.distances import clarity, colour_noise
from captcha_server.adversarial.tensors import Images, to_images
from captcha_server.audit import blind_solvers, model_solvers
from captcha_server.audit.features import look
from captcha_server.audit.memory import memory_row
from captcha_server.audit.playing import Grids, Play, best
from captcha_server.audit.records import store_report
from captcha_server.audit.report import (
    ADAPTIVE,
    OFF_THE_SHELF,
    TRAINED,
    VISION_LANGUAGE,
    Rate,
    Report,
    Result,
)
from captcha_server.audit.samples import Sample, draw_sample
from captcha_server.audit.views import FILTERS, ModelFeatures, coarse_features
from captcha_server.db.schema import Corpus
from captcha_server.errors import CaptchaError
from captcha_server.pool.recipe_book import SavedRecipe, list_recipes
from captcha_server.pool.serving import in_service, servable
from captcha_server.pool.supplies import FOR_SITES
from captcha_server.recipes import Recipe
from captcha_server.settings import Settings

_CORPUS_SIZES = (600, 6000, 60_000)
_PICTURES_A_QUESTION_IN_WORDS = 8  # About how much longer the vision-language model takes over a picture.


def audit(
    engine: Engine,
    settings: Settings,
    *,
    sample_size: int,
    asked_in_words: int = 0,
    recipe_id: int | None = None,
    progress: Callable[[float], object] = lambda share: None,
) -> list[Report]:
    """Audit and record one recipe, or each that has a pool: of the operator's corpus, or else of scenes."""
    recipes = {saved.id: saved for saved in list_recipes(engine) if recipe_id in (None, saved.id)}
    with engine.connect() as connection:
        for supply in FOR_SITES["own"]:
            corpus = supply.corpus
            stocked = [
                key for key, size in servable(connection, corpus).sizes.items() if size and key in recipes
            ]
            if pools := {recipes[key]: in_service(connection, corpus, key) for key in sorted(stocked)}:
                break
        else:
            whose = "That recipe's tiles" if recipe_id else "The pool"
            raise CaptchaError(f"{whose} cannot form a challenge yet. Run `generate` or `serve` first.")
        corpus_then = supply.fingerprint(connection)
        samples = [draw_sample(connection, served, sample_size) for served in pools.values()]
        smaller = [
            draw_sample(connection, served, asked_in_words) for served in pools.values() if asked_in_words
        ]

    slow = 2 * _PICTURES_A_QUESTION_IN_WORDS * sum(len(sample.clean) for sample in smaller)
    tick, device = _ticking(samples, settings, progress, slow), choose_device(settings.device)
    sights = _sights(samples, settings, tick)
    in_words = list(_ask_in_words(smaller, device, settings, lambda: tick(_PICTURES_A_QUESTION_IN_WORDS)))
    reports = []
    for index, (saved, served) in enumerate(pools.items()):
        words = [replace(in_words[index], seen=saved.recipe.has_seen("siglip"))] if in_words else []
        reports.append(_report(saved, corpus, len(served), samples[index], sights[index], words))
        store_report(engine, saved.id, reports[-1], corpus_then)
    return reports


def adaptive_rates(
    samples: Sequence[Sample],
    recipes: Sequence[Recipe | None],
    settings: Settings,
    progress: Callable[[float], object],
) -> list[Rate]:
    """For tiles from outside the pool. None stands for no recipe at all."""
    rates, sights = [], _sights(samples, settings, _ticking(samples, settings, progress))
    for sample, recipe, by_model in zip(samples, recipes, sights, strict=True):
        table = Grids.drawn(sample.sources, sample.names)
        unseen = [sight for model, sight in by_model.items() if not (recipe and recipe.has_seen(model))]
        play = _best_plays(table, unseen, coarse_features(sample.clean, sample.tiles))[ADAPTIVE]
        rates.append(table.result(ADAPTIVE, play).rate)
    return rates


def _sights(
    samples: Sequence[Sample], settings: Settings, tick: Callable[[int], None]
) -> list[dict[str, ModelFeatures]]:
    device, models = choose_device(settings.device), settings.solver_models
    by_model = [look(model, samples, device, settings.models_dir, tick=tick) for model in models]
    return [dict(zip(models, sights, strict=True)) for sights in zip(*by_model, strict=True)]


def _ticking(
    samples: Sequence[Sample], settings: Settings, progress: Callable[[float], object], more: int = 0
) -> Callable[[int], None]:
    """Turns counts of pictures done into a share of them all."""
    total = more + len(settings.solver_models) * (len(FILTERS) + 1) * sum(
        len(sample.clean) for sample in samples
    )
    done = 0

    def tick(pictures: int) -> None:
        nonlocal done
        done += pictures
        progress(done / total)

    return tick


def _ask_in_words(
    samples: Sequence[Sample], device: torch.device, settings: Settings, tick: Callable[[], object]
) -> Iterator[Result]:
    if not samples:
        return
    from captcha_server.audit.vision_language import MODEL, VisionLanguageModel

    model = VisionLanguageModel(device, settings.models_dir)
    for sample in samples:
        table = Grids.drawn(sample.sources, sample.names)
        strategy = f"{MODEL.rpartition('/')[2]} on {len(sample.clean)} sources"
        served, clean = (
            best(table.cuts(strategy, model.scores(table, p, tick))) for p in (sample.tiles, sample.clean)
        )
        yield table.result(VISION_LANGUAGE, served, clean)


def _report(
    saved: SavedRecipe,
    corpus: Corpus,
    in_service: int,
    sample: Sample,
    sights: dict[str, ModelFeatures],
    in_words: list[Result],
) -> Report:
    table, tiles = Grids.drawn(sample.sources, sample.names), sample.tiles
    models, unseen = [], []
    for model, sight in sights.items():
        seen = saved.recipe.has_seen(model)
        unseen += [] if seen else [sight]
        for solver, plays in (
            (OFF_THE_SHELF, model_solvers.off_the_shelf),
            (ADAPTIVE, model_solvers.adaptive),
        ):
            models.append(
                table.result(
                    solver, best(plays(table, sight)), best(plays(table, sight.without_noise())), seen
                )
            )
    coarse = coarse_features(sample.clean, tiles)
    served, clean = (
        _best_plays(table, unseen, coarse),
        _best_plays(
            table, [sight.without_noise() for sight in unseen], [sight.without_noise() for sight in coarse]
        ),
    )
    blind = {
        "thumbnail": chain.from_iterable(model_solvers.adaptive(table, sight) for sight in coarse),
        "byte length": blind_solvers.byte_length(table, sample.jpegs),
        "position": blind_solvers.position(table),
        "counting": blind_solvers.counting(table),
        "co-occurrence": blind_solvers.co_occurrence(table),
        "half the corpus leaked": blind_solvers.leaked_corpus(table, sample.clean, tiles, 0.5),
        "all the corpus leaked": blind_solvers.leaked_corpus(table, sample.clean, tiles, 1),
    }
    clarities, colour_noises = (_each_pair(measure, sample) for measure in (clarity, colour_noise))
    report = Report(
        recipe=str(saved),
        corpus=corpus,
        sources=len(tiles),
        in_service=in_service,
        questions=len(sample.names),
        grids=len(table.question),
        guessing=table.guessing(),
        clarity=float(clarities.median()),
        least_clarity=float(clarities.min()),
        colour_noise=float(colour_noises.median()),
        solvers=[
            *(table.result(solver, play, clean[solver]) for solver, play in served.items()),
            *in_words,
            *(table.result(solver, best(plays)) for solver, plays in blind.items()),
        ],
        models=models,
        memory=[],
    )
    rate = report.strongest.rate.value
    return replace(
        report,
        memory=[memory_row(size, len(sample.names), rate) for size in sorted({in_service, *_CORPUS_SIZES})],
    )


def _each_pair(measure: Callable[[Images, Images], torch.Tensor], sample: Sample) -> torch.Tensor:
    pairs, cpu = zip(sample.clean, sample.tiles, strict=True), torch.device("cpu")
    return torch.cat([measure(*to_images(pair, cpu).split(1)) for pair in pairs])


def _best_plays(
    table: Grids, unseen: Sequence[ModelFeatures], coarse: Sequence[ModelFeatures]
) -> dict[str, Play]:
    stock = [play for sight in unseen for play in model_solvers.off_the_shelf(table, sight)]
    adaptive = chain(
        *(model_solvers.adaptive(table, sight) for sight in [*unseen, *coarse]),
        model_solvers.all_together(table, unseen) if len(unseen) > 1 else [],
    )
    plays = {OFF_THE_SHELF: best(stock)} if stock else {}
    return plays | {ADAPTIVE: best(adaptive), TRAINED: best(model_solvers.trained(table, [*unseen, *coarse]))}
