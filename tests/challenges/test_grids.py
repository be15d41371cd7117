import random
from collections import Counter

import pytest

from captcha_server.challenges.grids import Sampler
from captcha_server.corpus.editing import remove_sources
from captcha_server.pool.supplies import OWN
from tests.support.pools import add_pictures, stock_without_noise


@pytest.fixture
def grids(engine):
    """From an uneven corpus that has also lost some sources."""
    add_pictures(engine, {"ant": 30, "bee": 16, "cow": 12, "doe": 9})
    stock_without_noise(engine)
    remove_sources(engine, "bee", ["0.png", "1.png", "2.png"])
    with engine.connect() as connection:
        sampler = Sampler.load(connection, OWN)
    rng = random.Random(0)
    return [sampler.draw(rng) for _ in range(20_000)]


def appearances(grids):
    return Counter(
        (source, grid.category, place in grid.answer)
        for grid in grids
        for place, source in enumerate(grid.source_ids)
    )


def test_a_grid_has_nine_sources_and_a_true_one(grids):
    assert all(len(set(grid.source_ids)) == 9 and grid.answer for grid in grids)


def test_each_question_has_as_many_true_sources_as_decoy_ones(grids):
    pools = Counter((question, true) for _, question, true in appearances(grids))
    assert all(pools[question, True] == pools[question, False] >= 6 for question, _ in pools)


def test_a_source_appears_under_its_two_questions_equally_often(grids):
    seen = appearances(grids)
    as_true = {source: count for (source, _, true), count in seen.items() if true}
    as_decoy = {source: count for (source, _, true), count in seen.items() if not true}
    assert len(seen) == 2 * len(as_true) == 2 * len(as_decoy)
    assert all(as_true[source] == pytest.approx(as_decoy[source], rel=0.12) for source in as_true)


def test_no_place_and_no_fixed_guess_is_favoured(grids):
    places = Counter(place for grid in grids for place in grid.answer)
    assert all(places[place] / len(grids) == pytest.approx(0.5, abs=0.02) for place in range(9))
    assert max(Counter(tuple(grid.answer) for grid in grids).values()) / len(grids) < 0.005
