from collections import Counter
from itertools import pairwise, permutations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from captcha_server.balance import askable
from captcha_server.errors import SettingError
from captcha_server.pool.recipe_book import active_recipe
from captcha_server.pool.supplies import SCENES
from captcha_server.scenes.names import OBJECTS
from captcha_server.studies.analysis import Kept, compare
from captcha_server.studies.design import Design
from captcha_server.studies.plans import balanced_latin_square, make_plan, trial_order
from captcha_server.studies.records import plan_now
from captcha_server.studies.templates import TEMPLATES
from tests.support.studies import NOISY

WAYS = dict(enumerate([(a, b) for a in range(5) for b in range(5) if a != b] * 10))
NAMES = dict(enumerate("abcde"))


def design(conditions, **values):
    return Design(
        title="t", conditions=tuple(replace(NOISY, name=f"c{n}") for n in range(conditions)), **values
    )


@pytest.mark.parametrize("size", range(2, 10))
def test_in_a_balanced_square_each_condition_follows_each_other_equally_often(size):
    square = balanced_latin_square(size)
    follows = Counter(pair for row in square for pair in pairwise(row))
    assert (len(follows), len(set(follows.values()))) == (size * (size - 1), 1)
    assert len(set(Counter(cell for row in square for cell in enumerate(row)).values())) == 1


@given(
    st.integers(1, 5),
    st.integers(1, 3),
    st.integers(0, 4),
    st.sampled_from(["within", "between"]),
    st.integers(0, 99),
)
def test_each_item_is_seen_equally_often_in_every_condition_and_once_by_anyone(
    count, trials, checks, assignment, seed
):
    chosen = design(count, trials=trials, checks=checks, assignment=assignment, seed=seed)
    orders = [trial_order(chosen, slot) for slot in range(len(balanced_latin_square(count + 1)))]
    for one in orders:
        assert sorted(trial.item for trial in one) == list(range(chosen.length))
        assert all(trial.condition == 0 for trial in one if trial.kind != "main")
    cells = Counter((trial.item, trial.condition) for one in orders for trial in one if trial.kind == "main")
    assert (len(cells), len(set(cells.values()))) == (chosen.lists * trials * (count + 1), 1)


@pytest.mark.parametrize("task", ["naming", "grid"])
def test_a_plan_follows_its_seed_and_uses_no_source_twice(task):
    plan, again, other = (
        make_plan(design(1, task=task, trials=6, seed=seed), WAYS, NAMES) for seed in (1, 1, 2)
    )
    assert plan == again != other
    used = [key for item in plan.items for key in item.sources]
    assert len(set(used)) == len(used) == design(1, task=task, trials=6).sources_needed
    for item in plan.items:
        truths = [NAMES[WAYS[key][0]] for key in item.sources]
        if task == "grid":
            assert (
                item.answer == [place for place, truth in enumerate(truths) if truth == item.words[0]] != []
            )
        else:
            assert [item.words[place] for place in item.answer] == truths
            assert NAMES[WAYS[item.sources[0]][1]] in item.words


@given(st.integers(2, 8), st.integers(2, 4), st.integers(1, 4), st.integers(0, 99))
def test_a_naming_trial_has_every_name_that_was_promised_or_the_design_is_refused(
    categories, choices, trials, seed
):
    ways = dict(enumerate(6 * list(permutations(range(categories), 2))))
    names = dict(enumerate("abcdefgh"))
    chosen = design(1, trials=trials, practice=0, checks=0, choices=choices, seed=seed)
    if categories < choices:
        with pytest.raises(SettingError, match=f"offers {choices} names, but there are only {categories}"):
            make_plan(chosen, ways, names)
    else:
        assert {len(set(item.words)) for item in make_plan(chosen, ways, names).items} == {choices}


def test_naming_trials_spread_over_the_objects_and_no_name_is_likelier_right(engine):
    with engine.connect() as connection:
        plan = plan_now(connection, design(5, trials=12))
        ways = SCENES.directions(connection)
    fronts, backs = (Counter(ways[item.sources[0]][side] for item in plan.items) for side in (0, 1))
    assert fronts == backs
    assert len(fronts) >= 0.9 * len(OBJECTS)


@pytest.mark.parametrize("task", ["naming", "grid"])
def test_solvers_get_whole_questions_from_the_main_sources_and_the_extras(task):
    plan = make_plan(
        design(3, task=task, trials=12 if task == "naming" else 2, practice=0, checks=0), WAYS, NAMES
    )
    keys = [*(key for item in plan.items for key in item.sources), *plan.extras]
    assert len(set(keys)) == len(keys)
    assert askable(Counter(WAYS[key] for key in keys)).total() >= 48


def test_a_design_that_is_too_large_says_how_many_sources_it_needs():
    with pytest.raises(SettingError, match=r"needs 396 sources.* There are 200"):
        make_plan(design(1, task="grid", trials=20), WAYS, NAMES)


def test_every_template_fits_the_scenes(engine):
    with engine.connect() as connection:
        for _, template in TEMPLATES.values():
            for seed in range(2):
                chosen = replace(template(active_recipe(engine)), seed=seed)
                assert len(plan_now(connection, chosen).items) == chosen.length
                chosen.check_rules()


def simulated(seed, paired, slower=0.0, worse=0.0):
    """People differ in speed and in skill, and times are skewed."""
    rng, trials = np.random.default_rng(seed), []
    for person in range(24 if paired else 48):
        pace, skill = rng.lognormal(0, 0.25), rng.uniform(0.8, 1)
        for condition in (0, 1) if paired else [person % 2]:
            seconds, right = (
                pace * rng.lognormal(0, 0.3, 10) + slower * condition,
                rng.random(10) < skill - worse * condition,
            )
            trials += [
                Kept(person, condition, 0, bool(r), 1000 * s, None)
                for r, s in zip(right, seconds, strict=True)
            ]
    return compare(trials, ["clean", "noisy"], paired=paired)[1]


@pytest.mark.parametrize("paired", [True, False])
def test_a_planted_effect_is_recovered(paired):
    runs = [simulated(seed, paired, slower=0.4, worse=0.2) for seed in range(120)]
    assert np.mean([run.seconds_gain.value for run in runs]) == pytest.approx(0.4, abs=0.03)
    assert np.mean([run.accuracy_gain.value for run in runs]) == pytest.approx(-0.2, abs=0.02)
    assert np.mean([run.seconds_gain.low > 0 and run.accuracy_gain.high < 0 for run in runs]) > 0.9


@pytest.mark.parametrize("paired", [True, False])
def test_with_no_effect_intervals_cover_zero_19_times_in_20(paired):
    runs = [simulated(seed, paired) for seed in range(400)]
    for gains in ([run.seconds_gain for run in runs], [run.accuracy_gain for run in runs]):
        assert 0.92 <= np.mean([gain.low <= 0 <= gain.high for gain in gains]) <= 0.98
