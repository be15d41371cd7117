import numpy as np
import pytest
from msgspec.structs import replace

from captcha_server.studies.estimates import estimate
from captcha_server.studies.sample_size import Assumptions, participants_needed
from tests.support.operators import refusal

RUNS = 300
NAMING = Assumptions(
    trials=20, clean_seconds=1.5, seconds_slower=0.2, points_lower=8, clean_accuracy=80, pace_spread=0.2
)


def simulated_power(assumed, people, measure, runs=RUNS):
    """The share of simulated studies whose interval, found as the results find it, leaves out zero."""
    rng, paired, found = np.random.default_rng(1), assumed.assignment == "within", 0
    shape, traits = (2, people, assumed.trials), (1 if paired else 2, people, 1)
    noisy = np.arange(2)[:, None, None]
    for _ in range(runs):
        skill = rng.normal(assumed.clean_accuracy, assumed.accuracy_spread, traits)
        right = 100 * rng.random(shape) < skill - assumed.points_lower * noisy
        pace = assumed.clean_seconds * rng.lognormal(0, assumed.pace_spread, traits)
        seconds = pace * rng.lognormal(0, assumed.trial_spread, shape) + assumed.seconds_slower * noisy
        medians = np.ma.median(np.ma.array(seconds, mask=~right), axis=2).filled(np.nan)
        clean, own = right.mean(axis=2) if measure == "for_accuracy" else medians
        gain = estimate(np.mean, own - clean) if paired else estimate(np.mean, own, clean)
        found += not gain.low <= 0 <= gain.high
    return found / runs


@pytest.mark.parametrize("measure", ["for_accuracy", "for_time"])
@pytest.mark.parametrize("assignment", ["within", "between"])
@pytest.mark.parametrize("assumed", [Assumptions(), NAMING])
def test_that_many_participants_find_the_difference_four_times_in_five(assumed, assignment, measure):
    assumed = replace(assumed, assignment=assignment)
    people = getattr(participants_needed(assumed), measure)
    assert simulated_power(assumed, people, measure) == pytest.approx(0.8, abs=0.07)


def test_the_extremes_have_answers():
    assert participants_needed(Assumptions(points_lower=89, seconds_slower=600, trials=200)) == (3, 3)
    assert participants_needed(Assumptions(points_lower=0.1, seconds_slower=0.001, trials=1)) == (None, None)


def test_the_dashboard_works_it_out(operator):
    values = {name: getattr(NAMING, name) for name in NAMING.__struct_fields__}
    assert "Work it out" in operator.get("studies/size")
    page = operator.post("studies/size", 200, **values).text
    assert all(f"<dd>{count}<small>" in page for count in participants_needed(NAMING))
    refused = operator.post("studies/size", 422, **values | {"points_lower": 80})
    assert "less than the accuracy" in refusal(refused, "points_lower")
