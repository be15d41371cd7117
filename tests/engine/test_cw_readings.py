import warnings

import numpy as np
import pytest
import torch

from captcha_server.adversarial.goals import Goal
from captcha_server.adversarial.least.problem import Problem
from captcha_server.adversarial.tensors import l2
from captcha_server.recipes.schema import Shaping
from captcha_server.reproduction import cw_iterates
from captcha_server.reproduction.cw_readings import FOOLED, L2, Reading
from tests.support.classifiers import pictures, small_convnet

with warnings.catch_warnings(action="ignore"):
    import foolbox

IMAGES, NETWORK = pictures(6), small_convnet()
GOAL = Goal(NETWORK, NETWORK(IMAGES).argmax(1))


def problem(**shaping):
    return Problem.of(GOAL, IMAGES, Shaping(in_loop=False, **shaping), eight_bit=False)


@pytest.fixture(scope="module")
def iterates():
    return cw_iterates.iterates(problem())


def test_the_best_iterate_is_foolboxs_result_with_the_same_search_on_the_constant(iterates):
    theirs = foolbox.attacks.L2CarliniWagnerAttack(5, 51, 0.005, initial_const=0.01, abort_early=False)
    model = foolbox.PyTorchModel(NETWORK, (0, 1), "cpu")
    expected, _, fooled = theirs(model, IMAGES, GOAL.labels, epsilons=None)
    assert fooled.all()
    assert l2(iterates["best"].after(50)).tolist() == pytest.approx(l2(expected - IMAGES).tolist(), rel=0.03)


@pytest.mark.parametrize("kind", ["best", "last"])
def test_the_table_holds_what_shaping_each_result_gives(iterates, kind):
    shaped = problem(alpha=0.4, mask=0.635)
    table = cw_iterates.measure_iterates(iterates[kind], {"row": shaped})["row"]
    for count in (1, 7, 20, 50):
        noise = iterates[kind].after(count)
        assert torch.allclose(table[:, count - 1, L2], l2(shaped.finished(noise) - IMAGES), atol=1e-6)
        assert torch.equal(table[:, count - 1, FOOLED] > 0, shaped.solved(noise))


@pytest.mark.parametrize(
    ("reading", "sizes"),
    [
        (("up while it fools", "searched"), (3, 4.5)),
        (("up while L2 falls", "searched"), (7, 6.3)),
        (("down while L2 falls", "searched"), (4, 3.6)),
        (("every count", "searched"), (3, 2.7)),
        (("every count", "first success"), (9, 2.7)),
        (("up while it fools", "same iterate"), (5, 4.5)),
        (("every count", "searched", "before shaping"), (3, 2.7)),
    ],
)
def test_each_reading_stops_where_its_words_say(reading, sizes):
    plain = torch.tensor([9.0, 7, 8, 5, 6, 3, 6, 4, 5])
    fools = torch.tensor([1.0, 1, 1, 1, 0, 1, 0, 1, 1])
    results = {
        "last/baseline": torch.stack([plain, plain, 1 + 0 * fools], 1).expand(2, -1, -1),
        "last/row": torch.stack([torch.stack([0.9 * plain, plain, own], 1) for own in (fools, 0 * fools)]),
    }
    baseline, shaped = Reading("last", *reading).outcomes(results, "row")
    assert (baseline[0, L2], shaped[0, L2]) == pytest.approx(sizes)
    # Shaping undoes every success on the second picture, which only a verdict before shaping overlooks.
    assert np.isnan(shaped[1, L2]) == ("before shaping" not in reading)


def test_a_run_with_no_success_counts_as_the_clean_picture():
    stubborn = Goal(lambda images: images.mean((2, 3)) + torch.tensor([50, 0, 0]), torch.tensor([0]))
    hopeless = Problem.of(stubborn, IMAGES[:1], Shaping(), eight_bit=False)
    assert not cw_iterates.measure_iterates(cw_iterates.iterates(hopeless)["best"], {"row": hopeless})[
        "row"
    ].any()
