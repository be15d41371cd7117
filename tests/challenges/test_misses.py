import base64
import json

import pytest
from sqlalchemy import func, select

from captcha_server.challenges.misses import count_misses
from captcha_server.db.schema import sources, tile_pictures, tiles
from tests.support.pools import add_pictures, rows, stock_without_noise


@pytest.fixture
def set_aside(cli):
    return lambda: json.loads(cli("corpus", "review", "--json").stdout)


def total_misses(engine):
    return rows(engine, select(func.sum(sources.c.misses)))[0][0]


def test_a_picture_that_people_miss_leaves_service_until_it_is_restored(
    each_database, visit, app, engine, cli, set_aside
):
    [(jpeg, name)] = rows(
        engine,
        select(tile_pictures.c.jpeg, sources.c.name)
        .select_from(tile_pictures.join(tiles).join(sources))
        .limit(1),
    )
    hard = base64.b64encode(jpeg).decode()

    def is_served():
        return any(hard in visit.at(f"10.9.{number}.1").grid()["tiles"] for number in range(20))

    people = (visit.at(f"10.0.{number}.1") for number in range(250))
    while not set_aside():
        person = next(people)
        grid = person.grid()
        slip = {place for place, tile in enumerate(grid["tiles"]) if tile == hard}
        reply = person.answer(grid, selected=list(set(person.right(grid)) ^ slip))
        assert reply.get("token") or person.token(reply["history"])
        app.extensions["install"].flow.counters.flush()
    [row] = set_aside()
    assert (row["picture"], row["misses"]) == (name, total_misses(engine))
    assert not is_served()
    assert cli("corpus", "restore", row["category"], name).stdout == "Restored 1.\n"
    assert (is_served(), set_aside(), total_misses(engine)) == (True, [], 0)


def test_misses_count_only_when_they_are_few_and_a_pass_follows(visit, app, engine):
    grid = visit.grid()
    visit.answer(grid, selected=visit.right(grid)[1:])
    visit.token(visit.answer(visit.grid(), rightly=False)["history"])
    app.extensions["install"].flow.counters.flush()
    assert total_misses(engine) == 0


def test_one_network_counts_once_a_picture_and_four_times_a_day(visit, engine):
    ids = [row.id for row in rows(engine, select(sources.c.id))]
    count_misses(engine, "bot", ids[:1] * 9)
    assert total_misses(engine) == 1
    count_misses(engine, "bot", ids)
    assert total_misses(engine) == 4


@pytest.mark.parametrize(("each", "most"), [(6, 0), (30, 3)])
def test_many_clients_can_neither_drain_the_pool_nor_close_a_question(
    engine, set_aside, advance_clock, each, most
):
    add_pictures(engine, {"ant": each, "bee": each})
    stock_without_noise(engine)
    ids = [row.id for row in rows(engine, select(sources.c.id))]
    for day in range(5):
        for source_id in ids[:8]:
            for client in range(5):
                count_misses(engine, f"{day} {source_id} {client}", [source_id])
        assert len(set_aside()) == min(day + 1, most)
        advance_clock(24 * 3600)
