"""A clock that is set forward or back must neither raise prices nor revive tickets."""

import pytest

from captcha_server.challenges.buckets import Bucket, add_units, forget_drained, read_levels

HOUR = 3600


@pytest.fixture
def prune(app, visit):
    def after_some_traffic():
        visit.ask("puzzle")
        app.extensions["install"].flow.counters.flush()

    return after_some_traffic


@pytest.mark.parametrize("step", [60, 6 * HOUR])
def test_setting_it_back_leaves_the_price_alone(each_database, advance_clock, visit, step):
    visit.grid()
    price = visit.price()
    advance_clock(-step)
    assert visit.price() == price
    assert visit.verify(visit.token())["success"]
    assert visit.price() <= price + 1


def test_a_bucket_drains_again_after_it_is_set_back(each_database, advance_clock, engine):
    bucket = Bucket("quota", seconds_a_unit=60, capacity=10)
    with engine.begin() as connection:
        add_units(connection, {bucket: 5})
        advance_clock(-6 * HOUR)
        forget_drained(connection)
        advance_clock(120)
        assert read_levels(connection, [bucket]) == {bucket: 3}


@pytest.mark.parametrize("visitors_first", [False, True])
def test_no_ticket_works_twice_after_a_step_forward_and_back(
    each_database, advance_clock, visit, prune, visitors_first
):
    work = visit.work()
    grid = visit.ask("challenge", **work)
    token = visit.answer(grid)["token"]
    assert visit.verify(token)["success"]
    advance_clock(24 * HOUR)
    prune()
    advance_clock(-24 * HOUR)
    if visitors_first:
        assert visit.verify(visit.token())["success"]
    assert not visit.verify(token)["success"]
    assert visit.answer(grid) == visit.ask("challenge", **work) == {"error": "already-answered"}
    fresh = visit.token()
    prune()
    assert [visit.verify(fresh)["success"] for _ in range(2)] == [True, False]
