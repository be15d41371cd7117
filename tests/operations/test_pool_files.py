import time

import pytest
from sqlalchemy import func, select

from captcha_server.db.schema import sources, tile_pictures, tiles, verdicts
from captcha_server.pool.recipe_book import active_recipe
from captcha_server.pool.status import describe_pool
from captcha_server.pool.supplies import DEMO
from tests.support.pictures import corpus_files
from tests.support.pools import (
    add_files,
    add_pictures,
    rows,
    stock_plain_scenes,
    stock_without_noise,
    use_quick_recipe,
)
from tests.support.visits import passes_a_challenge


@pytest.fixture
def saved(engine, cli, tmp_path):
    add_pictures(engine, {"ant": 7, "bee": 7})
    use_quick_recipe(engine)
    stock_without_noise(engine)
    assert "14 tiles" in cli("pool", "save", tmp_path / "pool").stdout
    return tmp_path / "pool"


def jpegs(engine):
    return sorted(rows(engine, select(tile_pictures.c.jpeg)))


def test_a_saved_pool_stocks_an_empty_server_once(each_database, engine, saved, cli, elsewhere):
    server, settings = elsewhere()
    assert "14 added" in cli("pool", "load", saved).stdout
    assert "Tiles: 14 already here." in cli("pool", "load", saved).stdout
    assert jpegs(server) == jpegs(engine)
    assert active_recipe(server).recipe == active_recipe(engine).recipe
    assert passes_a_challenge(server, settings)


def test_newer_tiles_replace_worn_ones_and_the_servers_counts_stay(engine, saved, cli, elsewhere):
    with engine.begin() as connection:
        connection.execute(tiles.update().values(created_at=time.time()))
    cli("pool", "save", newer := saved.with_name("newer"))
    server, _ = elsewhere()
    cli("pool", "load", saved)
    with server.begin() as connection:
        connection.execute(tiles.update().where(tiles.c.id <= 4).values(showings=500))
        connection.execute(sources.update().values(showings=7))
    cli("pool", "load", newer)
    assert rows(server, select(func.count(), func.sum(tiles.c.showings))) == [(24, 0)]
    assert set(rows(server, select(sources.c.showings))) == {(7,)}


def test_a_source_keeps_the_label_and_decoy_that_visitors_have_seen(saved, cli, elsewhere):
    server, _ = elsewhere()
    add_files(server, {n.replace("bee/", "wasp/"): f for n, f in corpus_files({"ant": 7, "bee": 7}).items()})
    stock_without_noise(server)
    before = rows(server, select(sources).order_by(sources.c.id))
    assert "Tiles: 14 labelled otherwise here." in cli("pool", "load", saved).stdout
    assert rows(server, select(sources).order_by(sources.c.id)) == before
    assert len(jpegs(server)) == 14


def test_only_a_pool_that_is_approved_is_saved(engine, saved, cli):
    with engine.begin() as connection:
        connection.execute(verdicts.update().values(passed=False))
    assert "is approved" in cli("pool", "save", saved, fails=True).stderr


def test_a_pool_of_scenes_serves_sites_and_the_demo(engine, cli, elsewhere, tmp_path):
    stock_plain_scenes(engine)
    stock_plain_scenes(engine, DEMO)
    cli("pool", "save", tmp_path / "pool")
    server, settings = elsewhere()
    assert "The pool of scenes serves 12" in cli("pool", "load", tmp_path / "pool").stdout
    assert "serves 12" in describe_pool(server, DEMO)
    assert passes_a_challenge(server, settings)
