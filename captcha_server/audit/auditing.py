"""A whole audit: every solver against a sample of each recipe's tiles. Importing this imports torch."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain

import torch
from msgspec.structs import replace
from sqlalchemy import Engine

from captcha_server.adversarial.devices import choose_device
from captcha_server.adversarial.distances import clarity, colour_noise
from captcha_server.adversarial.fine_tuning import OrderNetwork
from captcha_server.adversarial.tensors import Images, to_images
from captcha_server.audit import blind_solvers, fine_tuned_solvers, model_solvers
from captcha_server.audit.features import FeatureReader
from captcha_server.audit.memory import gain_on_scenes, memory_row
from captcha_server.audit.playing import Grids, Play, best
from captcha_server.audit.records import store_report
from captcha_server.audit.report import (
    ADAPTIVE,
    CEILING,
    FINE_TUNED,
    OFF_THE_SHELF,
    TRAINED,
    VISION_LANGUAGE,
    Rate,
    Report,
    Result,
)
from captcha_server.audit.samples import Sample, draw_sample
from captcha_server.audit.views import FILTERS, PLAIN, ModelFeatures, coarse_features
from captcha_server.balance import MIN_PAIRS
from captcha_server.errors import CaptchaError
from captcha_server.pool.recipe_book import SavedRecipe, list_recipes
from captcha_server.pool.serving import in_service, servable
from captcha_server.pool.supplies import FOR_SITES, OWN, SCENES, SUPPLIES, Supply
from captcha_server.pool.tile_maker import TileMaker
from captcha_server.settings import Settings
from captcha_server.tasks.presence import running_generators
lazy from captcha_server.audit.vision_language import MODEL, VisionLanguageModel

_CORPUS_SIZES = (600, 6000, 60_000)
_FIRST_SAMPLE = 72
_PICTURES_A_QUESTION_IN_WORDS = 8  # About how much longer the vision-language model takes over a picture.
_SHARE_OF_TRAINING = 0.8

type Progress = Callable[[float], object]


@dataclass
class _Pool:
    """One recipe's tiles of one supply, and what the audit has found so far."""

    supply: Supply
    saved: SavedRecipe
    fingerprint: str
    in_service: int
    sample: Sample
    first_sample: Sample
    sample_in_words: Sample | None
    features: dict[str, ModelFeatures] = field(default_factory=dict)
    results: list[Result] = field(default_factory=list)
    """Of the solvers that read pictures, where the others read `features`."""

    @cached_property
    def grids(self) -> Grids:
        return Grids.drawn(self.sample.sources, self.sample.names)


def audit(
    engine: Engine,
    settings: Settings,
    *,
    sample_size: int,
    asked_in_words: int | None = 0,
    recipe_id: int | None = None,
    supply: str | None = None,
    fine_tune: bool = False,
    ceiling: bool = False,
    progress: Progress = lambda share: None,
    first_verdict: Callable[[str], object] = lambda verdict: None,
) -> list[Report]:
    """Audit and record one recipe, or each that has tiles, on one supply or on the first that has any.

    Fine-tuned solvers play scenes once `fine_tune` has trained them. `first_verdict` hears an early result.
    """
    supplies = [SUPPLIES[supply]] if supply else FOR_SITES["own"]
    pools = _draw_pools(
        engine, supplies, recipe_id, sample_size, 2 * MIN_PAIRS if asked_in_words is None else asked_in_words
    )
    device, on_scenes = choose_device(settings.device), pools[0].supply is SCENES
    if (fine_tune or ceiling) and not on_scenes:
        raise CaptchaError("Fine-tuned solvers play only scenes. Choose those as the pictures to audit.")
    # No sample of scenes is small enough for the slow vision-language model to be asked by default.
    asked = (
        []
        if asked_in_words is None and on_scenes and not ceiling
        else [p for p in pools if p.sample_in_words]
    )
    stock_share = 1 - _SHARE_OF_TRAINING if fine_tune or ceiling else 1
    in_words = (
        2
        * _PICTURES_A_QUESTION_IN_WORDS
        * sum(len(p.sample_in_words.clean) for p in asked if p.sample_in_words)
    )
    samples = [pool.sample for pool in pools]
    tick = _ticking(samples, settings, lambda share: progress(stock_share * share), in_words)
    for index, model in enumerate(settings.solver_models):
        reader = FeatureReader(model, device, settings.models_dir, _names(samples), tick)
        for pool in () if index else pools:
            first_verdict(_first_verdict(pool, reader))
        for pool in pools:
            pool.features[model] = reader.read(pool.sample)
        del reader  # Or two models would be in memory at once.
    if asked:
        _ask_in_words(asked, VisionLanguageModel(device, settings.models_dir), tick)
    if on_scenes:
        _play_fine_tuned(
            pools,
            engine,
            settings,
            device,
            fine_tune,
            ceiling,
            lambda s: progress(stock_share + _SHARE_OF_TRAINING * s),
        )
    with engine.connect() as connection:
        tiles_an_hour = sum(row.tiles_an_hour or 0 for row in running_generators(connection))
    reports = [_report(pool, tiles_an_hour) for pool in pools]
    for pool, report in zip(pools, reports, strict=True):
        store_report(engine, pool.saved.id, report, pool.fingerprint)
    return reports


def adaptive_rates(samples: Sequence[Sample], settings: Settings, progress: Progress) -> list[Rate]:
    """For tiles from outside the pool."""
    device, tick, rates = choose_device(settings.device), _ticking(samples, settings, progress), []
    by_model = [
        list(map(FeatureReader(model, device, settings.models_dir, _names(samples), tick).read, samples))
        for model in settings.solver_models
    ]
    for sample, *features in zip(samples, *by_model, strict=True):
        grids = Grids.drawn(sample.sources, sample.names)
        play = _best_plays(grids, features, coarse_features(sample.clean, sample.tiles))[ADAPTIVE]
        rates.append(grids.result(ADAPTIVE, play).rate)
    return rates


def _draw_pools(
    engine: Engine, supplies: Sequence[Supply], recipe_id: int | None, size: int, size_in_words: int
) -> list[_Pool]:
    recipes = [saved for saved in list_recipes(engine) if recipe_id in (None, saved.id)]
    with engine.connect() as connection:
        for supply in supplies:
            pools, corpus = [], supply.corpus
            sizes, pairs = servable(connection, corpus).sizes, corpus.serves_in_pairs
            for saved in (saved for saved in recipes if sizes.get(saved.id)):
                served = in_service(connection, corpus, saved.id)
                sample, first = (
                    draw_sample(connection, served, n, pairs) for n in (size, min(size, _FIRST_SAMPLE))
                )
                in_words = draw_sample(connection, served, size_in_words, pairs) if size_in_words else None
                pools.append(
                    _Pool(supply, saved, supply.fingerprint(connection), len(served), sample, first, in_words)
                )
            if pools:
                return pools
    whose = "That recipe's tiles" if recipe_id else "The pool"
    raise CaptchaError(f"{whose} cannot form a challenge yet. Run `generate` or `serve` first.")


def _names(samples: Sequence[Sample]) -> set[str]:
    return {name for sample in samples for name in sample.names}


def _ticking(
    samples: Sequence[Sample], settings: Settings, progress: Progress, more: int = 0
) -> Callable[[int], None]:
    """Turns counts of pictures done into a share of them all."""
    pictures = sum(len(sample.clean) for sample in samples)
    done, total = 0, more + len(settings.solver_models) * (len(FILTERS) + 1) * pictures

    def tick(count: int) -> None:
        nonlocal done
        done += count
        progress(min(1, done / total))

    return tick


def _first_verdict(pool: _Pool, reader: FeatureReader) -> str:
    sample = pool.first_sample
    grids, features = Grids.drawn(sample.sources, sample.names), reader.read(sample, [PLAIN])
    rate = grids.result(OFF_THE_SHELF, best(model_solvers.off_the_shelf(grids, features))).rate
    return f"A first verdict on {len(sample.clean)} tiles of {pool.saved}: {features.model} passes {rate}."


def _ask_in_words(pools: Sequence[_Pool], model: VisionLanguageModel, tick: Callable[[int], None]) -> None:
    for pool in pools:
        if sample := pool.sample_in_words:
            grids = Grids.drawn(sample.sources, sample.names)
            strategy = f"{MODEL.rpartition('/')[2]} on {len(sample.clean)} sources"
            served, clean = (
                best(
                    grids.cuts(
                        strategy,
                        model.scores(
                            grids,
                            pictures,
                            pool.supply is SCENES,
                            lambda: tick(_PICTURES_A_QUESTION_IN_WORDS),
                        ),
                    )
                )
                for pictures in (sample.tiles, sample.clean)
            )
            pool.results.append(grids.result(VISION_LANGUAGE, served, clean))


def _play_fine_tuned(
    pools: Sequence[_Pool],
    engine: Engine,
    settings: Settings,
    device: torch.device,
    train: bool,
    ceiling: bool,
    progress: Progress,
) -> None:
    def result(solver: str, network: OrderNetwork, pool: _Pool) -> Result:
        served = best(fine_tuned_solvers.plays(network, pool.grids, pool.sample.tiles))
        clean = best(fine_tuned_solvers.plays(network, pool.grids, pool.sample.clean, [PLAIN]))
        return pool.grids.result(solver, served, clean)

    if train or ceiling:
        fine_tuned_solvers.train_solvers(settings, device, lambda share: progress(share / (1 + ceiling)))
    for network in fine_tuned_solvers.trained_solvers(settings, device):
        for pool in pools:
            pool.results.append(result(FINE_TUNED, network, pool))
    for pool in pools if ceiling else ():
        maker = TileMaker(engine, settings)
        network = fine_tuned_solvers.ceiling_solver(
            settings, maker, pool.saved.recipe, lambda s: progress((1 + s) / 2)
        )
        pool.results.append(result(CEILING, network, pool))


def _report(pool: _Pool, tiles_an_hour: float) -> Report:
    sample, grids, models = pool.sample, pool.grids, []
    for model, features in pool.features.items():
        seen = pool.supply.applied(pool.saved.recipe).has_seen(model)
        for solver, plays in (
            (OFF_THE_SHELF, model_solvers.off_the_shelf),
            (ADAPTIVE, model_solvers.adaptive),
        ):
            served_play, clean_play = (
                best(plays(grids, features)),
                best(plays(grids, features.without_noise())),
            )
            models.append(grids.result(solver, served_play, clean_play, seen))
    fine, coarse = list(pool.features.values()), coarse_features(sample.clean, sample.tiles)
    served = _best_plays(grids, fine, coarse)
    clean = _best_plays(grids, *([each.without_noise() for each in kind] for kind in (fine, coarse)))
    best_of_each = {each.solver: each for each in sorted(pool.results, key=lambda each: each.rate.value)}
    clarities, colour_noises = (_each_pair(measure, sample) for measure in (clarity, colour_noise))
    report = Report(
        recipe=str(pool.saved),
        corpus=pool.supply.corpus,
        sources=len(sample.clean),
        in_service=pool.in_service,
        questions=len(sample.names),
        grids=len(grids.question),
        guessing=grids.guessing(),
        clarity=float(clarities.median()),
        least_clarity=float(clarities.min()),
        colour_noise=float(colour_noises.median()),
        solvers=[
            *(grids.result(solver, play, clean[solver]) for solver, play in served.items()),
            *best_of_each.values(),
            *(grids.result(solver, best(plays)) for solver, plays in _blind_plays(pool, coarse).items()),
        ],
        models=[*models, *(each for each in pool.results if each.solver == FINE_TUNED)],
        memory=[],
    )
    rate = report.strongest.rate.value
    if pool.supply is SCENES:
        return replace(report, memory_gain=gain_on_scenes(pool.in_service, rate, tiles_an_hour))
    sizes = sorted({pool.in_service, *_CORPUS_SIZES})
    return replace(report, memory=[memory_row(size, len(sample.names), rate) for size in sizes])


def _blind_plays(pool: _Pool, coarse: Sequence[ModelFeatures]) -> dict[str, Iterator[Play]]:
    grids, sample = pool.grids, pool.sample
    leaks = {"half the corpus leaked": 0.5, "all the corpus leaked": 1} if pool.supply is OWN else {}
    return {
        "thumbnail": chain.from_iterable(model_solvers.adaptive(grids, each) for each in coarse),
        "byte length": blind_solvers.byte_length(grids, sample.jpegs),
        "position": blind_solvers.position(grids),
        "counting": blind_solvers.counting(grids),
        "co-occurrence": blind_solvers.co_occurrence(grids),
    } | {
        name: blind_solvers.leaked_corpus(grids, sample.clean, sample.tiles, share)
        for name, share in leaks.items()
    }


def _each_pair(measure: Callable[[Images, Images], torch.Tensor], sample: Sample) -> torch.Tensor:
    pairs, cpu = zip(sample.clean, sample.tiles, strict=True), torch.device("cpu")
    return torch.cat([measure(*to_images(pair, cpu).split(1)) for pair in pairs])


def _best_plays(
    grids: Grids, models: Sequence[ModelFeatures], coarse: Sequence[ModelFeatures]
) -> dict[str, Play]:
    adaptive = chain(
        *(model_solvers.adaptive(grids, each) for each in [*models, *coarse]),
        model_solvers.all_together(grids, models) if len(models) > 1 else [],
    )
    return {
        OFF_THE_SHELF: best(play for each in models for play in model_solvers.off_the_shelf(grids, each)),
        ADAPTIVE: best(adaptive),
        TRAINED: best(model_solvers.trained(grids, [*models, *coarse])),
    }
