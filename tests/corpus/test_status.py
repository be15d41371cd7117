import html
import json
import re
import sys
import time

import pytest
from click.testing import CliRunner
from sqlalchemy import select

from captcha_server.challenges.sites import add_site
from captcha_server.cli import main
from captcha_server.corpus.decoys import swap_decoy
from captcha_server.corpus.readiness import MAX_REJECTIONS, shortage
from captcha_server.db.schema import generators, sources, tiles
from captcha_server.operations.corpus_status import corpus_status
from captcha_server.pool.recipe_book import active_recipe
from tests.support.pools import add_pictures, rows, stock_plain_scenes, stock_without_noise


def states(cli):
    return json.loads(cli("corpus", "status", "--json").stdout)


def change(engine, ids, **values):
    with engine.begin() as connection:
        connection.execute(sources.update().where(sources.c.id.in_(ids)).values(values))


def reject(engine, ids, times=MAX_REJECTIONS):
    why = {"rejected_at": time.time(), "rejected_by": active_recipe(engine).id, "rejected_for": "too noisy"}
    change(engine, ids, rejections=times, **why)
    with engine.begin() as connection:
        connection.execute(tiles.delete().where(tiles.c.source_id.in_(ids)))


def test_rejections_are_explained_and_the_pictures_asked_for_are_enough(each_database, cli, engine, operator):
    add_pictures(engine, {"elephant": 7, "pizza": 7})
    stock_without_noise(engine)
    reject(engine, [1, 2])
    assert states(cli) == {
        "elephant": {"states": {"waiting for a partner": 5, "rejected": 2}, "needs": 1},
        "pizza": {"states": {"waiting for a partner": 7}, "needs": 0},
    }
    assert "0.png: rejected. Too noisy." in cli("corpus", "status", "elephant").stdout
    assert operator.get("corpus/1").count("Too noisy.") == 2
    assert "Needs 1 more picture" in operator.get("corpus")
    with engine.connect() as connection:
        assert "elephant needs 1 more; 2 were rejected" in shortage(connection)
    add_pictures(engine, {"elephant": 1}, first=7)
    assert states(cli)["elephant"]["states"] == {"crafted": 5, "queued": 1, "rejected": 2}
    stock_without_noise(engine)
    reject(engine, [1, 2])
    assert states(cli)["pizza"]["states"] == {"serving": 6, "waiting for a partner": 1}


@pytest.mark.settings(pool_depth=8)
def test_progress_counts_only_what_the_generator_will_craft(cli, engine, settings):
    add_pictures(engine, {"ant": 12, "bee": 12})
    change(engine, [1], leased_until=time.time() + 60)
    change(engine, [2], set_aside_at=1)
    assert states(cli)["ant"]["states"] == {"being crafted": 1, "queued": 7, "in reserve": 3, "set aside": 1}
    assert "No generator is running" in cli("corpus", "status").stdout
    with engine.begin() as connection:
        connection.execute(generators.insert().values(name="a", seen_at=time.time(), tiles_an_hour=32))
        status = corpus_status(connection, settings)
    assert (status.owed, status.seconds_left, status.hindrance) == (16, 1800, None)


def test_only_an_unseen_picture_swaps_its_decoy_and_every_direction_keeps_its_count(each_database, engine):
    def decoys():
        return [decoy for (decoy,) in rows(engine, select(sources.c.decoy_id).order_by(sources.c.id))][:12]

    add_pictures(engine, dict.fromkeys(["ant", "bee", "cat"], 12))
    before = decoys()
    reject(engine, [1, 2], times=1)
    change(engine, [2], showings=1)
    with engine.begin() as connection:
        assert (swap_decoy(connection, 1), swap_decoy(connection, 2)) == (True, False)
    after = decoys()
    assert (after[0] != before[0], after[1], sorted(after)) == (True, before[1], sorted(before))
    add_pictures(engine, {"dog": 1})
    assert decoys()[0] == after[0]


@pytest.fixture
def live(engine):
    add_pictures(engine, {"ant": 6, "bee": 6})
    stock_without_noise(engine)
    add_site(engine, ["shop.test"])


@pytest.mark.parametrize(
    "edit",
    [
        {"action": "delete", "picture": 1},
        {"action": "move", "picture": 1, "to": "wasp"},
        {"action": "study", "picture": 1},
        {"action": "merge", "into": 2},
        {"action": "look-alikes", "alike": 2},
        {"action": "delete-category"},
    ],
    ids=lambda edit: edit["action"],
)
def test_an_edit_that_closes_the_last_question_is_confirmed_first(live, engine, operator, edit):
    stock_plain_scenes(engine)
    before = rows(engine, select(sources)), rows(engine, select(tiles))
    page = html.unescape(operator.post("corpus/1", 409, **edit).text)
    assert "12 pictures out of service. Visitors will no longer be asked for ant and bee." in page
    assert "shop.test will get scenes" in page
    assert (rows(engine, select(sources)), rows(engine, select(tiles))) == before
    fields = dict(re.findall(r'type="hidden" name="(.*?)" value="(.*?)"', page))
    operator.post("corpus/1", **fields, confirmed="yes")
    assert " serving<" not in operator.get("corpus")


def test_remove_warns_a_script_and_asks_a_terminal(live, cli, monkeypatch):
    warning = "shop.test will get no challenge until scenes are made"
    assert warning in cli("corpus", "remove", "ant", "--dry-run").stdout
    with monkeypatch.context() as terminal:
        terminal.setattr(sys.modules["captcha_server.cli.corpus"], "_may_ask", lambda yes: True)
        assert warning in CliRunner().invoke(main, ["corpus", "remove", "ant"], input="n\n").output
    assert states(cli)["ant"]["states"] == {"serving": 6}
    result = cli("corpus", "remove", "ant", "0.png")
    assert (warning in result.stderr, result.stdout.startswith("Removed 1.")) == (True, True)


def test_a_stale_tab_does_not_undo_a_rename(live, cli, operator):
    stale = operator.hidden_fields("corpus/1", "Rename")
    cli("corpus", "rename", "ant", "termite")
    assert "changed elsewhere" in operator.post("corpus/1", 422, **stale, action="rename", name="ant").text
    assert "termite" in states(cli)
