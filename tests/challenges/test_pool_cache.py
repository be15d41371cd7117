"""What a web worker shows while the pool changes under it."""

import base64
import random
import threading

import pytest
from sqlalchemy import select

from benchmarks.installs import fill_pool, label, renew_oldest
from captcha_server.challenges import pool_cache
from captcha_server.challenges.grids import Sampler
from captcha_server.challenges.sites import add_site
from captcha_server.db import changing_pool
from captcha_server.db.prepared import Autocommit
from captcha_server.db.schema import sources
from captcha_server.pool.supplies import OWN, SCENES
from captcha_server.scenes.names import OBJECTS
from tests.support.pools import rows
from tests.support.servers import eventually
from tests.support.visits import Visit


@pytest.fixture
def shown(engine):
    """Returns the sources in so many grids of one worker."""
    site, database = add_site(engine, ["example.com"])[0], Autocommit(engine)
    cache = pool_cache.PoolCache(database)

    def draw(grids):
        return {source for _ in range(grids) for source in cache.draw(site)[0].source_ids}

    return draw


def test_a_large_pool_serves_on_while_it_reloads_but_shows_nothing_that_left(
    each_database, engine, shown, monkeypatch
):
    fill_pool(engine, 100, rng := random.Random(0), categories=2)
    monkeypatch.setattr(pool_cache, "_SMALL_POOL_TILES", 10)
    assert shown(300) == set(range(1, 101))
    load, may_load = Sampler.load, threading.Event()
    monkeypatch.setattr(Sampler, "load", lambda *given: may_load.wait(20) and load(*given))
    with changing_pool(engine) as connection:
        connection.execute(sources.delete().where(sources.c.id <= 2))
        connection.execute(sources.update().where(sources.c.id.in_([3, 4])).values(set_aside_at=1))
        swapped = {"category_id": sources.c.decoy_id, "decoy_id": sources.c.category_id}
        connection.execute(sources.update().where(sources.c.id.in_([5, 6])).values(swapped))
    renew_oldest(engine, 20, OWN, rng)
    assert shown(300) == set(range(7, 101))
    may_load.set()
    eventually(lambda: {5, 6} <= shown(100), seconds=20)


def test_a_passed_scene_is_held_back_by_every_worker_while_plenty_are_left(
    each_database, engine, app, shown, monkeypatch
):
    monkeypatch.setattr("benchmarks.installs.OBJECTS", OBJECTS[:2])
    fill_pool(engine, 60, random.Random(0), supply=SCENES)
    visit, counters = Visit.to_new_site(engine, app), app.extensions["install"].flow.counters

    def pass_a_grid():
        grid = visit.grid()
        starts = [base64.b64decode(tile)[:3] for tile in grid["tiles"]]
        right = [place for place, start in enumerate(starts) if start == label(grid["category"])]
        assert "token" in visit.ask("answer", challenge=grid["id"], selected=right)

    assert len(shown(200)) == 60
    for _ in range(3):
        pass_a_grid()
    counters.flush()
    unrevealed = {key for (key,) in rows(engine, select(sources.c.id).where(sources.c.reveals == 0))}
    assert len(unrevealed) == 60 - 27
    assert shown(200) == unrevealed
    for _ in range(20):
        pass_a_grid()
    counters.flush()
    assert len(shown(200)) == 60
