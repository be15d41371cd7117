"""Each solver wins against a pool with the weakness that it looks for, and guesses against a sound one."""

import random
from dataclasses import replace
from statistics import median

import numpy as np
import pytest
from PIL import Image

from captcha_server.audit import blind_solvers, model_solvers
from captcha_server.audit.memory import attempts_to_learn
from captcha_server.audit.playing import Grids, best
from captcha_server.audit.views import BLURRED, PLAIN, ModelFeatures, coarse_features, unit
from captcha_server.challenges.grids import Sampler
from captcha_server.pool.serving import ServedSource
from tests.support.pictures import picture

NAMES = ["ant", "bee", "cat", "dog"]
CHANCE = 0.03


def paired_sources(pairs):
    ways = [(a, b) for a in range(len(NAMES)) for b in range(len(NAMES)) if a != b] * pairs
    return [ServedSource(index, *way, [index]) for index, way in enumerate(ways)]


@pytest.fixture(scope="module")
def table():
    return Grids.drawn(paired_sources(10), NAMES, 6000)


def rate(plays):
    return best(plays).passed.mean()


def features(table, truth, decoy, seed=0, tell=0):
    """So much of each tile's category and of its decoy. `tell` marks the decoy in a way of its own."""
    axes = np.eye(64)
    noise = np.random.default_rng(seed).normal(0, 0.1, (len(table.category), 64))
    return unit(
        truth * axes[table.category] + decoy * axes[table.decoy] + tell * axes[table.decoy + 8] + noise
    )


def sight(table, plain, blurred=None, texts=None):
    return ModelFeatures(
        "model",
        features(table, 1, 0, 9),
        {PLAIN: plain, BLURRED: plain if blurred is None else blurred},
        texts,
    )


def test_balanced_tiles_hold_every_model_solver_near_guessing(table):
    balanced = sight(table, features(table, 0.5, 0.5), features(table, 0.5, 0.5, seed=1))
    assert rate(model_solvers.off_the_shelf(table, balanced)) < CHANCE
    assert rate(model_solvers.adaptive(table, balanced)) < CHANCE
    assert rate(model_solvers.trained(table, [balanced])) < CHANCE


def test_a_trace_of_the_truth_lets_the_off_the_shelf_solver_in(table):
    assert rate(model_solvers.off_the_shelf(table, sight(table, features(table, 1, 0.2)))) > 0.8


def test_zero_shot_wins_where_class_means_are_of_no_use(table):
    named = ModelFeatures("model", features(table, 0, 0, 9), {PLAIN: features(table, 1, 0.2)}, np.eye(4, 64))
    play = best(model_solvers.off_the_shelf(table, named))
    assert "zero-shot" in play.strategy
    assert play.passed.mean() > 0.8


def test_a_tiles_own_source_is_not_among_the_examples(table):
    unrelated = features(table, 0, 0)
    assert (
        rate(model_solvers.off_the_shelf(table, ModelFeatures("model", unrelated, {PLAIN: unrelated})))
        < CHANCE
    )


@pytest.mark.parametrize(
    ("plain", "blurred", "winning"),
    [
        ((0.2, 1), (0.2, 1), "inverted"),
        ((0.5, 0.5), (1, 0.2), "blurred,"),
        ((0.47, 0.53), (0.53, 0.47), "minus plain"),
    ],
)
def test_the_adaptive_solver_finds_what_the_off_the_shelf_one_misses(table, plain, blurred, winning):
    seen = sight(table, features(table, *plain), features(table, *blurred, seed=winning == "blurred,"))
    assert rate(model_solvers.off_the_shelf(table, seen)) < CHANCE
    play = best(model_solvers.adaptive(table, seen))
    assert winning in play.strategy
    assert play.passed.mean() > 0.8


def test_models_together_beat_each_alone(table):
    sights = [replace(sight(table, features(table, 0.6, 0.4, seed)), model=str(seed)) for seed in range(6)]
    alone = max(rate(model_solvers.adaptive(table, one)) for one in sights)
    assert rate(model_solvers.all_together(table, sights)) > alone + 0.3


def test_the_trained_solver_learns_what_noise_for_a_decoy_looks_like(table):
    seen = sight(table, features(table, 0.5, 0.5, tell=0.7))
    assert rate(model_solvers.adaptive(table, seen)) < CHANCE
    assert rate(model_solvers.trained(table, [seen])) > 0.8


def test_thumbnails_win_where_categories_have_their_own_colours(table):
    varied = [picture(seed, (32, 32)) for seed in range(len(table.category))]
    tints = [Image.new("RGB", (32, 32), ("red", "lime", "blue", "yellow")[c]) for c in table.category]
    tinted = [Image.blend(*pair, 0.6) for pair in zip(varied, tints, strict=True)]
    for sound, weak in zip(coarse_features(varied, varied), coarse_features(tinted, tinted), strict=True):
        assert rate(model_solvers.adaptive(table, sound)) < CHANCE
        assert rate(model_solvers.adaptive(table, weak)) > 0.8


def test_the_blind_solvers_only_guess_against_real_grids(table):
    jpegs = [bytes(length) for length in np.random.default_rng(0).integers(3000, 6000, len(table.category))]
    assert table.guessing() == pytest.approx(0.0022, abs=0.0002)
    assert rate(blind_solvers.byte_length(table, jpegs)) < CHANCE
    for solver in (blind_solvers.position, blind_solvers.counting, blind_solvers.co_occurrence):
        assert rate(solver(table)) < CHANCE


def test_byte_length_wins_where_size_follows_the_category(table):
    jpegs = [bytes(1000 * category + index) for index, category in enumerate(table.category)]
    assert rate(blind_solvers.byte_length(table, jpegs)) > 0.2


def test_position_wins_where_true_tiles_come_first(table):
    unshuffled = np.take_along_axis(table.members, np.argsort(~table.truth), 1)
    assert rate(blind_solvers.position(replace(table, members=unshuffled))) > 0.2


def redrawn(table, true_counts):
    """The same questions, with this many true tiles in each grid."""
    rng = np.random.default_rng(0)
    members = [
        rng.permutation(
            [
                *rng.choice(np.flatnonzero(table.category == question), true, replace=False),
                *rng.choice(np.flatnonzero(table.decoy == question), 9 - true, replace=False),
            ]
        )
        for question, true in zip(table.question, true_counts, strict=True)
    ]
    return replace(table, members=np.array(members))


def test_counting_wins_where_true_tiles_are_shown_less_than_decoys(table):
    assert rate(blind_solvers.counting(redrawn(table, np.random.default_rng(0).integers(1, 5, 6000)))) > 0.8


def test_co_occurrence_wins_where_every_grid_has_four_or_five_true_tiles():
    table = Grids.drawn(paired_sources(3), NAMES, 12_000)
    tight = redrawn(table, np.random.default_rng(0).integers(4, 6, 12_000))
    assert rate(blind_solvers.counting(tight)) < 0.1
    assert rate(blind_solvers.co_occurrence(tight)) > 0.4


def test_a_leaked_corpus_wins_by_as_much_as_leaked(table):
    clean = [picture(seed, (64, 64)) for seed in range(len(table.category))]
    tiles = [Image.blend(source, Image.effect_noise((64, 64), 60).convert("RGB"), 0.2) for source in clean]
    none, half, whole = (
        rate(blind_solvers.leaked_corpus(table, clean, tiles, share)) for share in (0, 0.5, 1)
    )
    assert (none < 0.01, 0.03 < half < 0.2, whole) == (True, True, 1)


def test_the_remembering_guesser_takes_as_long_as_one_that_plays_real_grids():
    sampler = Sampler(paired_sources(10), {index: (name, {}) for index, name in enumerate(NAMES)})

    def attempts(rng):
        known, played = set(), 0
        while ((1 + len(known) / 120) / 2) ** 9 < 0.5:
            played += 1
            sources = set(sampler.draw(rng).source_ids)
            known |= sources if rng.random() < 0.5 ** len(sources - known) else set()
        return played

    played = median(attempts(random.Random(seed)) for seed in range(41))
    assert attempts_to_learn(120, 4, grids=1) == pytest.approx(played, rel=0.35)
    assert attempts_to_learn(6000, 4, grids=1) == pytest.approx(50 * played, rel=0.35)
    assert attempts_to_learn(120, 4, grids=2) > 30 * played


def test_intervals_follow_the_sources_and_not_the_number_of_grids(table):
    """Over fresh pools from one recipe, the interval holds their common rate about 19 times in 20."""

    def measured(table, seed):
        scores = np.random.default_rng(seed).normal(1.5 * (table.category[:, None] == np.arange(4)))
        return table.result("solver", next(table.cuts("scores", scores))).rate

    rates = [measured(table, seed) for seed in range(200)]
    common = np.mean([rate.value for rate in rates])
    assert 0.9 <= np.mean([rate.low <= common <= rate.high for rate in rates]) < 1
    few, many = rates[0], measured(Grids.drawn(paired_sources(10), NAMES, 30_000), 0)
    assert many.high - many.low > 0.7 * (few.high - few.low)
