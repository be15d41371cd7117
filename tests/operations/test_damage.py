"""Installs whose own files are damaged."""

import gc
import json
import sqlite3
import stat
from contextlib import closing

import pytest

from captcha_server.db import open_database, schema
from captcha_server.tasks.queue import Queue
from tests.support.pools import add_pictures, stock_without_noise
from tests.support.servers import serving
from tests.support.visits import passes_a_challenge

pytestmark = pytest.mark.sqlite

PAGE = 4096
CURE = "`restore FILE --replace`"


def overwrite(file, place, data):
    with file.open("r+b") as opened:
        opened.seek(place)
        opened.write(data)


def zero_first_page(file):
    overwrite(file, 0, bytes(PAGE))


def cut_in_half(file):
    file.write_bytes(file.read_bytes()[: file.stat().st_size // 2])


def zero_root_of(name):
    def zero(file):
        with closing(sqlite3.connect(file)) as connection:
            [root] = connection.execute(
                "SELECT rootpage FROM sqlite_schema WHERE name = ?", [name]
            ).fetchone()
        overwrite(file, (root - 1) * PAGE, bytes(PAGE))

    return zero


def change_a_picture(file):
    with (
        closing(sqlite3.connect(file)) as connection,
        connection.blobopen("source_pictures", "png", 3) as png,
    ):
        png[500:564] = bytes(range(64))


def garble_a_site(file):
    file.write_bytes(file.read_bytes().replace(b'["example.com"]', b"?" * 15))


@pytest.fixture
def backup(engine, cli, tmp_path):
    add_pictures(engine, {"ant": 7, "bee": 7})
    stock_without_noise(engine)
    cli("site", "add", "example.com")
    cli("backup", tmp_path / "backup")
    engine.dispose()
    return tmp_path / "backup"


@pytest.mark.parametrize(
    "damage", [zero_first_page, cut_in_half, zero_root_of("sources"), zero_root_of("ix_tiles_recipe_id")]
)
def test_a_damaged_database_is_named_then_set_aside_by_a_restore(backup, cli, data_dir, settings, damage):
    damage(file := data_dir / "captcha.db")
    damaged, good = file.read_bytes(), backup.read_bytes()
    for command in (["doctor", "--no-generator"], ["backup", backup], ["restore", backup]):
        [line] = cli(*command, fails=True).stderr.splitlines()
        assert "The database is damaged" in line
        assert CURE in line
    assert backup.read_bytes() == good

    gc.collect()  # Each command has a process of its own in real use, whose end closes its connections.
    said = cli("restore", backup, "--replace").stdout
    [kept] = data_dir.glob("captcha.db.damaged-*")
    assert str(kept) in said
    assert (kept.read_bytes(), stat.S_IMODE(kept.stat().st_mode)) == (damaged, 0o600)
    cli("doctor", "--no-generator")
    assert passes_a_challenge(open_database(settings), settings)


@pytest.mark.parametrize("damage", [change_a_picture, garble_a_site])
def test_damage_inside_a_row_fails_doctor_and_spares_the_backup(backup, cli, data_dir, damage):
    damage(data_dir / "captcha.db")
    good = backup.read_bytes()
    assert CURE in cli("doctor", "--no-generator", fails=True).stderr
    assert CURE in cli("backup", backup, fails=True).stderr
    assert backup.read_bytes() == good
    cli("restore", backup, "--replace")
    cli("doctor", "--no-generator")


@pytest.mark.parametrize("garbage", [b"?" * 15, b"hunter2\xff.......", b"\0" * 15])
def test_a_command_that_meets_a_damaged_row_names_the_cure(backup, cli, data_dir, garbage):
    file = data_dir / "captcha.db"
    file.write_bytes(file.read_bytes().replace(b'["example.com"]', garbage))
    [line] = cli("site", "list", fails=True).stderr.splitlines()
    assert CURE in line
    assert "hunter2" not in line


def test_doctor_checks_the_pictures_in_either_database(each_database, engine, cli):
    add_pictures(engine, {"ant": 1})
    with engine.begin() as connection:
        connection.execute(schema.sources.update().values(pixel_digest=b"other"))
    assert "'ant/0.png' has changed" in cli("doctor", "--no-generator", fails=True).stderr


def test_every_command_names_the_damage_and_the_cure(backup, cli, data_dir):
    zero_first_page(data_dir / "captcha.db")
    for command in (
        "serve --port 0",
        "site list",
        "site add a.example",
        "recipe list",
        "corpus list",
        "audit",
    ):
        assert CURE in cli(*command.split(), fails=True).stderr, command


def test_the_log_of_a_crashed_server_goes_aside_with_its_database(backup, cli, data_dir):
    file, log = data_dir / "captcha.db", data_dir / "captcha.db-wal"
    zero_root_of("sources")(file)
    with closing(sqlite3.connect(file, autocommit=True)) as connection:
        connection.execute("DELETE FROM sites")
        left = {path: path.read_bytes() for path in data_dir.glob("captcha.db*")}
    for path, data in left.items():
        path.write_bytes(data)
    cut_in_half(file)
    zero_first_page(file)
    cli("restore", backup, "--replace")
    assert len(json.loads(cli("site", "list", "--json").stdout)) == 1
    [kept] = data_dir.glob("captcha.db.damaged-*-wal")
    assert kept.read_bytes() == left[log]


def test_a_bad_backup_sets_nothing_aside(backup, cli, data_dir):
    zero_first_page(data_dir / "captcha.db")
    cut_in_half(backup)
    assert str(backup) in cli("restore", backup, "--replace", fails=True).stderr
    assert not list(data_dir.glob("*damaged*"))


def test_a_database_that_a_server_has_open_is_not_set_aside(backup, cli, data_dir):
    with serving("--no-generator", "--workers", "1") as server:
        assert server.is_ready()
        zero_root_of("ix_tiles_recipe_id")(data_dir / "captcha.db")
        assert "Stop the server" in cli("restore", backup, "--replace", fails=True).stderr
        assert not list(data_dir.glob("*damaged*"))
    cli("restore", backup, "--replace")


@pytest.mark.parametrize("damage", [zero_first_page, cut_in_half, zero_root_of("task")])
@pytest.mark.parametrize("restarted", [True, False])
def test_a_damaged_queue_is_emptied(engine, settings, data_dir, damage, restarted):
    queue = Queue(engine, settings)
    damage(data_dir / "queue.db")
    queue = Queue(engine, settings) if restarted else queue
    queue.wake()  # The call that meets the damage may be lost.
    queue.wake()
    assert queue.huey.pending_count() >= 1
    queue.huey.storage.close()
