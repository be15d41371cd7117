"""What commit f007b43 wrote still opens whole. See f007b43/README.md."""

import csv
import json
import os
import random
import sqlite3
import tarfile
import time
from contextlib import closing
from pathlib import Path

import psycopg
import pytest

from tests.support.operators import Operator
from tests.support.postgres import fresh_database
from tests.support.servers import eventually, serving
from tests.support.visits import Visit

pytestmark = pytest.mark.sqlite

_BOOKKEEPING = ("alembic_version", "sqlite_sequence")
_RENAMED_COLUMNS = {"poured_at": "changed_at"}
_NOT_IN_A_BACKUP = ("spent", "buckets", "sign_ins", "generators", "replies")


@pytest.fixture
def release(tmp_path):
    """The unpacked files. Their `data` is where CAPTCHA_DATA_DIR points."""
    with tarfile.open(Path(__file__).parent / "f007b43/files.tar.xz") as archive:
        archive.extractall(tmp_path)
    return tmp_path


@pytest.fixture
def facts(release):
    return json.loads((release / "facts.json").read_text())


@pytest.fixture(params=["sqlite", "postgresql"])
def new_install(request, release, monkeypatch):
    """Turns commands to a place with no install."""
    monkeypatch.setenv("CAPTCHA_DATA_DIR", str(release / "new"))
    if request.param == "postgresql":
        monkeypatch.setenv("CAPTCHA_DATABASE_URL", fresh_database(request.getfixturevalue("postgres")))


def decoded(value):
    """SQLite gives JSON as text, and PostgreSQL gives its value."""
    return json.loads(value) if isinstance(value, str) and value.startswith(("{", "[")) else value


def read_rows(connection, table):
    cursor = connection.execute(f'SELECT * FROM "{table}"')
    names = [_RENAMED_COLUMNS.get(column[0], column[0]) for column in cursor.description]
    return [dict(zip(names, map(decoded, row), strict=True)) for row in cursor]


def read_tables(file):
    with closing(sqlite3.connect(file)) as connection:
        names = connection.execute("SELECT name FROM sqlite_schema WHERE type = 'table'").fetchall()
        return without_emoji(
            {name: read_rows(connection, name) for (name,) in names if name not in _BOOKKEEPING}
        )


def without_emoji(tables):
    """The emoji corpus is the one thing that an upgrade removes."""
    gone = {"category_id": {row["id"] for row in tables["categories"] if row["corpus"] == "starter"}}
    gone["source_id"] = {row["id"] for row in tables["sources"] if row["category_id"] in gone["category_id"]}
    gone["tile_id"] = {row["id"] for row in tables["tiles"] if row["source_id"] in gone["source_id"]}
    tables["categories"] = [row for row in tables["categories"] if row["corpus"] != "starter"]
    return {
        name: [row for row in rows if not any(row.get(column) in ids for column, ids in gone.items())]
        for name, rows in tables.items()
    }


def rows_now(table):
    url, file = os.environ.get("CAPTCHA_DATABASE_URL"), Path(os.environ["CAPTCHA_DATA_DIR"], "captcha.db")
    with closing(psycopg.connect(url) if url else sqlite3.connect(file)) as connection:
        return read_rows(connection, table)


def still_meaningful(row):
    """The option to serve the emoji corpus went with it."""
    return {name: value for name, value in row.items() if name != "allow_starter"}.items()


def assert_kept(tables):
    """Every old row is there with all its values. Newer code may add rows and columns."""
    for table, old_rows in tables.items():
        now = rows_now(table)
        for old in old_rows:
            assert any(still_meaningful(old) <= row.items() for row in now), (table, old)


def columns(rows, *names):
    return sorted(tuple(row[name] for name in names) for row in rows)


def read_csv(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def assert_listed_as_before(cli, facts):
    assert json.loads(cli("corpus", "list", "--json").stdout) == facts["printed"]["corpus list"]
    for command in ("site list", "recipe list"):
        listed = json.loads(cli(*command.split(), "--json").stdout)
        for old, now in zip(facts["printed"][command], listed, strict=True):
            assert still_meaningful(old) <= now.items()
    assert cli("user", "list").stdout == "ada\n"


def visit_to(site, engine, app):
    def post(path, body, address):
        return app.test_client().post(path, json=body, environ_base={"REMOTE_ADDR": address}).json

    return Visit(engine, post, site["sitekey"], site["secret"], origin=f"https://{site['hostnames'][0]}")


def test_a_data_folder_keeps_every_row(release, facts, cli):
    before = read_tables(release / "data/captcha.db")
    assert {table for table, rows in before.items() if not rows} == {"sign_ins", "generators"}
    cli("site", "list")
    assert_kept(before)
    assert_listed_as_before(cli, facts)
    cli("doctor", "--no-generator")


def test_a_data_folder_serves_its_sites_and_its_dashboard(release, facts, engine, app):
    for site in facts["sites"]:
        visit = visit_to(site, engine, app)
        assert visit.verify(visit.token())["success"]
    operator = Operator(app).sign_in()
    for page, text in {
        "corpus": "猫",
        "corpus/unsorted": "0.png",
        "sites": "strict.example",
        "recipes": "quick",
        "audit": "quick",
        "log": "user add",
        "studies/1": "A study",
        "studies/1/results": "noisy",
    }.items():
        assert text in operator.get(page)


def test_a_spent_token_stays_spent_and_an_unspent_one_verifies_once(release, facts, request, monkeypatch):
    monkeypatch.setattr(time, "time", lambda: facts["written_at"] + 10)
    visit = visit_to(facts["sites"][0], None, request.getfixturevalue("app"))
    assert visit.verify(facts["spent"])["error-codes"] == ["already-seen-response"]
    assert [visit.verify(facts["unspent"])["success"] for _ in range(2)] == [True, False]


def test_a_generator_takes_up_the_old_queue_and_finishes_the_open_job(release, monkeypatch):
    monkeypatch.setenv("CAPTCHA_SOLVERS", "timm/efficientnet_b0.ra_in1k@64")
    with serving("--workers", "1") as server:
        assert server.is_ready()
        eventually(lambda: len(rows_now("audits")) == 2, seconds=180)


def test_a_study_exports_the_same_data(release, cli):
    cli("study", "export", 1, release / "again")
    cli("study", "export", 1, release / "again", "--payments")
    old_trials, trials = (read_csv(release / folder / "trials.csv") for folder in ("study", "again"))
    assert len(old_trials) == 8
    assert all(old.items() <= now.items() for old, now in zip(old_trials, trials, strict=True))
    assert columns(read_csv(release / "again/payments.csv"), "platform_id") == [
        ("platform-0",),
        ("platform-1",),
    ]


def test_a_study_design_is_recreated(release, new_install, cli):
    cli("study", "create", release / "study/design.json")
    cli("study", "export", 1, release / "again")
    old, now = (json.loads((release / folder / "design.json").read_text()) for folder in ("study", "again"))
    for old_condition, condition in zip(old.pop("conditions"), now["conditions"], strict=True):
        assert old_condition["recipe"].items() <= condition["recipe"].items()
    assert old.items() <= now.items()


def test_a_backup_restores_every_row(release, facts, new_install, cli, request):
    saved = read_tables(release / "backup")
    assert {table for table, rows in saved.items() if not rows} == set(_NOT_IN_A_BACKUP)
    [state] = saved.pop("pool_state")
    cli("restore", release / "backup")
    assert_kept(saved | {"pool_state": [{key: state[key] for key in ("recipe_id", "previous_recipe_id")}]})
    assert_listed_as_before(cli, facts)
    visit = visit_to(facts["sites"][0], request.getfixturevalue("engine"), request.getfixturevalue("app"))
    assert visit.verify(visit.token())["success"]
    assert not visit.verify(facts["spent"])["success"]


def test_a_pool_file_loads_whole(release, new_install, cli, request):
    saved = read_tables(release / "pool")
    assert f"Tiles: {len(saved['tiles'])} added." in cli("pool", "load", release / "pool").stdout
    for table, names in {
        "tile_pictures": ["jpeg"],
        "tiles": ["created_at", "clarity", "colour_noise", "lean"],
        "source_pictures": ["png"],
        "sources": ["name", "file_digest", "pixel_digest", "thumbnail"],
        "categories": ["name", "translations"],
        "verdicts": ["passed", "sources"],
    }.items():
        assert columns(rows_now(table), *names) == columns(saved[table], *names)
    [old], [now] = saved["audits"], rows_now("audits")
    assert old["report"].items() <= now["report"].items()
    assert len(rows_now("look_alikes")) == len(saved["look_alikes"]) == 2
    assert "* quick:1" in cli("recipe", "list").stdout
    visit = Visit.to_new_site(request.getfixturevalue("engine"), request.getfixturevalue("app"))
    assert visit.verify(visit.token())["success"]


@pytest.mark.parametrize(("name", "command"), [("backup", "restore"), ("pool", "pool load")])
@pytest.mark.parametrize(
    ("table", "column", "place"), [("source_pictures", "png", 500), ("tile_pictures", "jpeg", 160)]
)
def test_a_damaged_picture_is_found_without_a_checksum(release, cli, name, command, table, column, place):
    with closing(sqlite3.connect(release / name)) as connection:
        [row] = connection.execute(f"SELECT max(rowid) FROM {table}").fetchone()
        with connection.blobopen(table, column, row) as picture:
            picture[place : place + 64] = random.Random(0).randbytes(64)
    assert "is damaged" in cli(*command.split(), release / name, fails=True).stderr


def test_nothing_is_written_beside_a_backup_that_was_left_in_wal_mode(release, cli):
    (folder := release / "backups").mkdir()
    with closing(sqlite3.connect(backup := (release / "backup").move_into(folder))) as connection:
        connection.execute("PRAGMA journal_mode = WAL")
    os.utime(folder, (0, 0))
    cli("restore", backup, "--replace")
    assert folder.stat().st_mtime == 0


def test_a_zeroed_page_or_a_cut_is_found_without_a_checksum(release, cli):
    whole = (release / "backup").read_bytes()
    for damaged in (whole[:4096] + bytes(4096) + whole[8192:], whole[:-4096], whole[:-1], whole[:200]):
        (release / "backup").write_bytes(damaged)
        assert "is damaged" in cli("restore", release / "backup", "--replace", fails=True).stderr
