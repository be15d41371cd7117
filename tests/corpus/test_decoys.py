from collections import Counter

import numpy as np
from hypothesis import example, given
from hypothesis import strategies as st
from scipy.optimize import linear_sum_assignment
from sqlalchemy import select

from captcha_server.balance import MIN_PAIRS, askable, depths
from captcha_server.corpus.editing import remove_sources
from captcha_server.corpus.matching import FREE, best_assignment, match_decoys
from captcha_server.corpus.readiness import shortage, usable_sources
from captcha_server.db.schema import Corpus, sources
from tests.support.pools import add_pictures, rows, stock_without_noise


def matched_directions(sizes, seed=0):
    category = np.repeat(np.arange(len(sizes)), sizes)
    thumbnails = np.random.default_rng(seed).random((len(category), 12))
    decoy = match_decoys(category, np.full(len(category), FREE), thumbnails)
    return Counter((a, b) for a, b in zip(category.tolist(), decoy.tolist(), strict=True) if b != FREE)


@given(st.lists(st.integers(1, 40), min_size=2, max_size=9), st.integers(0, 99))
@example([6, 6, 6], 0)
@example([7, 6, 6], 0)
@example([6, 6, 6, 6, 6], 0)
@example([6, 6, 3000], 0)
def test_every_large_enough_category_gets_a_balanced_question(sizes, seed):
    directions = matched_directions(sizes, seed)
    large = {category for category, size in enumerate(sizes) if size >= MIN_PAIRS}
    assert askable(directions) == directions
    assert all(category != decoy for category, decoy in directions)
    assert set(depths(directions)) == (large if len(large) > 1 else set())


def test_decoys_follow_thumbnail_likeness():
    """Each picture is a blend of its own category and one other, which is then its best decoy."""
    looks = np.random.default_rng(0).random((4, 192))
    category, alike = np.array([(a, b) for a in range(4) for b in range(4) if a != b for _ in range(6)]).T
    decoy = match_decoys(category, np.full(len(category), FREE), 0.6 * looks[category] + 0.4 * looks[alike])
    assert np.array_equal(decoy, alike)


@given(st.integers(0, 40), st.integers(0, 1), st.integers(0, 99))
def test_the_assignment_is_as_good_as_scipys(size, extra, seed):
    rng, shape = np.random.default_rng(seed), (size + extra, size)
    gain = (rng.random(shape) + rng.choice([2e2, 1e6, 2e6], shape)) * (rng.random(shape) < 0.7)
    assert (
        abs(gain[best_assignment(gain)].sum() - gain[linear_sum_assignment(gain, maximize=True)].sum()) < 1e-4
    )


def decoys(engine):
    return dict(rows(engine, select(sources.c.id, sources.c.decoy_id)))


def show_everything(engine):
    stock_without_noise(engine)
    with engine.begin() as connection:
        connection.execute(sources.update().values(showings=1))


def usable(engine):
    with engine.connect() as connection:
        return usable_sources(connection, Corpus.OWN)


def test_categories_added_one_at_a_time_all_serve(engine):
    for category in ("ant", "bee", "cow"):
        add_pictures(engine, {category: 12})
    assert usable(engine) == 36


def test_a_seen_source_keeps_its_decoy_through_every_change(engine, each_database):
    add_pictures(engine, {"ant": 20, "bee": 20, "cow": 20})
    show_everything(engine)
    before = decoys(engine)
    add_pictures(engine, {"doe": 8, "elk": 8})
    remove_sources(engine, "ant", ["0.png", "1.png"])
    remove_sources(engine, "cow")
    after = decoys(engine)
    assert all(after[source] == before[source] for source in before.keys() & after.keys())
    with engine.connect() as connection:
        assert "add new ones to other categories" in shortage(connection)
    add_pictures(engine, {"ant": 2, "cow": 20}, first=100)
    assert usable(engine) == 76


def test_unseen_sources_find_new_decoys_when_theirs_is_removed(engine):
    add_pictures(engine, {"ant": 12, "bee": 12, "cow": 12})
    stock_without_noise(engine)
    remove_sources(engine, "cow")
    assert usable(engine) == 24
