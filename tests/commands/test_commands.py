import json

import pytest
from PIL import Image
from sqlalchemy import select

from captcha_server.db.schema import sites, tiles
from tests.support.pictures import difference
from tests.support.pools import add_pictures, right_answer, rows, stock_without_noise


def test_export_writes_served_bytes_and_right_answers_and_spends_nothing(cli, engine, tmp_path):
    out = tmp_path / "out"
    assert "cannot form a challenge" in cli("export", out, fails=True).stderr
    add_pictures(engine, {"ant": 6, "猫": 6})
    stock_without_noise(engine)
    cli("export", out, "--challenges", 20)
    grids = [json.loads(line) for line in (out / "challenges.jsonl").read_text().splitlines()]
    assert len(grids) == 20
    for grid in grids:
        jpegs = [(out / tile).read_bytes() for tile in grid["tiles"]]
        assert grid["answer"] == right_answer(engine, grid["category"], jpegs)
    for tile in (out / "tiles").iterdir():
        assert difference(Image.open(tile), Image.open(out / "clean" / f"{tile.stem}.png")) < 3
    assert set(rows(engine, select(tiles.c.showings))) == {(0,)}


def test_sites_are_added_listed_and_removed_and_no_secret_is_stored(each_database, cli, engine):
    added = json.loads(cli("site", "add", "https://Example.com/login", "--json").stdout)
    assert cli("site", "list").stdout.startswith(f"{added['sitekey']}  normal  example.com\t")
    assert added["secret"] not in repr(rows(engine, select(sites)))
    cli("site", "remove", added["sitekey"])
    assert json.loads(cli("site", "list", "--json").stdout) == []


def test_recipes_are_versioned_and_can_be_rolled_back(each_database, cli):
    cli("recipe", "save", "soft", "--attack", "mim", "--alpha", "0.2", "--steps", "5")
    cli("recipe", "save", "soft", "--alpha", "0", "--surrogates", "a/b@96,c/d", "--activate")
    default, first, second = json.loads(cli("recipe", "list", "--json").stdout)
    assert (default["active"], first["active"], second["active"]) == (False, False, True)
    assert (first["alpha"], first["attack"]) == (0.2, {"name": "mim", "steps": 5, "momentum": 1})
    assert (second["alpha"], second["surrogates"]) == (0, ["a/b@96", "c/d"])
    cli("recipe", "activate", "soft:1")
    assert "* soft:1" in cli("recipe", "list").stdout


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("recipe save a --alpha 1.5", "alpha"),
        ("recipe save a --alpha nan", "alpha"),
        ("recipe save a --steps many", "steps"),
        ("recipe save a --surrogates a/b@big", "surrogates"),
        ("recipe save a --attack fgsm --steps 3", "fgsm attack has no setting steps"),
        ("recipe save a --surrogates a/b --judge a/b@96", "judge must not be"),
        ("recipe save a:b", "name"),
        ("recipe activate absent", "no recipe 'absent'"),
        ("site add *.example.com", "wildcard"),
        ("site remove absent", "No site"),
    ],
)
def test_a_bad_value_is_named_in_one_line(engine, cli, command, cause):
    [line] = cli(*command.split(), fails=True).stderr.splitlines()
    assert cause in line


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [
        ("CAPTCHA_POOL_DEPTH", "2", "CAPTCHA_POOL_DEPTH"),
        ("CAPTCHA_DEVICE", "tpu", "CAPTCHA_DEVICE"),
        ("CAPTCHA_DATABASE_URL", "nonsense", "CAPTCHA_DATABASE_URL"),
        ("CAPTCHA_DATABASE_URL", "sqlite://", "CAPTCHA_DATABASE_URL"),
        ("CAPTCHA_DATABASE_URL", "postgres://me:hunter2@/db?host=/no/such/socket", "/no/such/socket"),
        ("CAPTCHA_DATA_DIR", "/dev/null/data", "/dev/null"),
    ],
)
def test_a_bad_setting_is_named_in_one_line(cli, monkeypatch, name, value, cause):
    monkeypatch.setenv(name, value)
    [line] = cli("site", "list", fails=True).stderr.splitlines()
    assert cause in line
    assert "hunter2" not in line
