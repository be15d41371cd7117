import math
from collections import Counter
from itertools import chain, islice

from hypothesis import given
from hypothesis import strategies as st

from captcha_server.balance import askable, depths
from captcha_server.pool.planning import Planner
from tests.corpus.test_decoys import matched_directions

corpora = st.builds(
    matched_directions, st.lists(st.integers(6, 30), min_size=4, max_size=20), st.integers(0, 99)
)


def stock(corpus, count=math.inf, depth=math.inf, batch=6):
    """Plan afresh for every batch, as the generator does."""
    stocked = Counter()
    while left := count - stocked.total():
        planner = Planner(stocked, corpus - stocked)
        tiles = Counter(islice(chain(planner.open_questions(left), planner.deepen(depth)), min(batch, left)))
        if not tiles:
            break
        stocked += tiles
    assert stocked <= corpus
    return stocked


@given(corpora)
def test_twelve_tiles_start_the_service(corpus):
    assert askable(stock(corpus, 12)).total() == 12


@given(corpora, st.integers(6, 60), st.sampled_from([1, 6, 48]))
def test_a_counted_run_wastes_no_tile(corpus, pairs, batch):
    stocked = stock(corpus, 2 * pairs, batch=batch)
    assert askable(stocked) == stocked


@given(corpora, st.integers(6, 20))
def test_the_schedule_stocks_every_question_to_its_depth(corpus, depth):
    stocked = depths(askable(stock(corpus, depth=depth, batch=48)))
    assert all(stocked[question] >= min(depth, most) for question, most in depths(corpus).items())
