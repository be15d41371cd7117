import os
import random
import signal
import sqlite3
import stat
import subprocess
import sys
import tarfile
from contextlib import closing
from pathlib import Path

import pytest
from sqlalchemy import select

from captcha_server.challenges.sites import add_site, list_sites
from captcha_server.corpus.editing import remove_sources
from captcha_server.db import schema
from captcha_server.operations import snapshots
from captcha_server.operations.checksums import append_checksum
from captcha_server.pool.generator import Generator
from captcha_server.pool.supplies import OWN
from captcha_server.pool.tile_maker import TileMaker
from captcha_server.web import create_app
from tests.support.operators import add_operator
from tests.support.pictures import write_files
from tests.support.pools import add_pictures, rows, stock_without_noise, use_quick_recipe
from tests.support.visits import Visit

KEPT = ("categories", "sources", "source_pictures", "tiles", "tile_pictures", "recipes", "verdicts", "users")


def contents(engine):
    tables = [schema.metadata.tables[name] for name in (*KEPT, "traffic")]
    return [rows(engine, select(table).order_by(*table.primary_key)) for table in tables], list_sites(engine)


def test_an_install_moves_whole_between_databases_and_leaves_its_tokens(
    each_database, engine, app, visit, cli, elsewhere, tmp_path
):
    add_operator(engine)
    used, unused = visit.token(), visit.token()
    app.extensions["install"].flow.counters.flush()
    cli("backup", tmp_path / "backup")
    assert visit.verify(used)["success"]
    assert stat.S_IMODE((tmp_path / "backup").stat().st_mode) == 0o600

    other, settings = elsewhere()
    running = create_app(settings)
    cli("restore", tmp_path / "backup")
    assert contents(other) == contents(engine)
    there = Visit(other, Visit.to_new_site(other, running).post, visit.asking["sitekey"], visit.secret)
    for token in (used, unused):
        assert there.verify(token)["error-codes"] == ["invalid-input-response"]
    assert there.verify(there.token())["success"]
    assert add_pictures(other, {"cat": 2}, first=100).added == 2
    running.extensions["install"].flow.counters.flush()


def test_a_restore_in_place_serves_on_and_revives_no_token(each_database, engine, visit, cli, tmp_path):
    used, unused = visit.token(), visit.token()
    cli("backup", tmp_path / "backup")
    assert visit.verify(used)["success"]
    remove_sources(engine, "ant")
    add_site(engine, ["later.example"])
    assert "--replace" in cli("restore", tmp_path / "backup", fails=True).stderr
    assert len(list_sites(engine)) == 2
    cli("restore", tmp_path / "backup", "--replace")
    assert len(list_sites(engine)) == 1
    assert visit.verify(used)["error-codes"] == ["already-seen-response"]
    assert visit.verify(unused)["success"]
    assert visit.verify(visit.token())["success"]


def test_a_running_worker_forgets_the_tiles_that_had_the_same_ids(visit, cli, elsewhere, tmp_path):
    cli("backup", tmp_path / "backup")
    other, settings = elsewhere()
    add_pictures(other, {"cat": 7, "dog": 7}, first=100)
    stock_without_noise(other)
    before = Visit.to_new_site(other, running := create_app(settings))
    assert before.token()
    cli("restore", tmp_path / "backup", "--replace")
    after = Visit(other, before.post, visit.asking["sitekey"], visit.secret)
    assert after.verify(after.token())["success"]
    running.extensions["install"].flow.counters.flush()


def test_a_batch_that_a_restore_overtakes_is_dropped(engine, settings, cli, tmp_path, monkeypatch):
    add_pictures(engine, {"ant": 6, "bee": 6})
    use_quick_recipe(engine)
    cli("backup", tmp_path / "backup")
    make = TileMaker.make
    monkeypatch.setattr(
        TileMaker, "make", lambda *given: (make(*given), cli("restore", tmp_path / "backup", "--replace"))[0]
    )
    assert Generator(engine, settings).run_batch(OWN) == 0


def test_a_backup_is_of_one_moment(each_database, engine, visit, cli, tmp_path, monkeypatch):
    copy = snapshots.copy_rows

    def copy_around_a_removal(origin, destination, selection):
        for table in filter(selection.__contains__, schema.metadata.sorted_tables):
            copy(origin, destination, {table: selection[table]})
            if table is schema.sources:
                remove_sources(engine, "ant")

    monkeypatch.setattr(snapshots, "copy_rows", copy_around_a_removal)
    cli("backup", tmp_path / "backup")
    with closing(sqlite3.connect(tmp_path / "backup")) as backup:
        assert backup.execute("SELECT count(*) FROM tile_pictures").fetchone() == (14,)


def altered(script):
    def alter(path):
        with closing(sqlite3.connect(path)) as backup:
            backup.executescript(f"{script}; VACUUM")
        append_checksum(path)

    return alter


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda path: path.write_bytes(b""), "not a backup file"),
        (lambda path: path.write_bytes(path.read_bytes()[:-9000]), "damaged or cut short"),
        (altered("UPDATE alembic_version SET version_num = '9999'"), "newer release"),
        (altered(f"PRAGMA application_id = {snapshots.Kind.POOL}"), "`pool load` takes it"),
    ],
)
def test_a_bad_file_is_named_and_changes_nothing(engine, visit, cli, tmp_path, spoil, cause):
    cli("backup", path := tmp_path / "backup")
    spoil(path)
    before = contents(engine), path.read_bytes()
    assert cause in cli("restore", path, "--replace", fails=True).stderr
    assert (contents(engine), path.read_bytes()) == before


def test_a_backup_replaces_only_a_backup(engine, cli, tmp_path):
    add_site(engine, ["example.com"])
    (tmp_path / "notes").write_text("mine")
    assert "Choose another name" in cli("backup", tmp_path / "notes", fails=True).stderr
    assert (tmp_path / "notes").read_text() == "mine"
    cli("backup", tmp_path / "backup")
    cli("backup", tmp_path / "backup")
    assert {path.name for path in tmp_path.iterdir()} == {"backup", "data", "notes"}


@pytest.mark.parametrize("earlier", ["whole", "damaged"])
def test_a_backup_of_an_empty_install_replaces_no_backup_of_work(engine, cli, elsewhere, tmp_path, earlier):
    add_site(engine, ["example.com"])
    cli("backup", path := tmp_path / "backup")
    if earlier == "damaged":
        path.write_bytes(path.read_bytes()[:-1])
    before = path.read_bytes()
    create_app(elsewhere()[1])
    cli("recipe", "list")
    assert "was not replaced" in cli("backup", path, fails=True).stderr
    assert path.read_bytes() == before
    for _ in range(2):
        assert "This install is empty" in cli("backup", tmp_path / "empty").stderr


def test_a_restore_discards_no_saved_recipe_unasked(engine, cli, tmp_path):
    cli("backup", tmp_path / "backup")
    cli("recipe", "save", "soft")
    assert "--replace" in cli("restore", tmp_path / "backup", fails=True).stderr


@pytest.mark.parametrize(("write", "read"), [("backup", "restore"), ("pool save", "pool load")])
def test_any_damage_to_a_file_is_refused_before_an_install_is_made(
    visit, cli, tmp_path, monkeypatch, write, read
):
    cli(*write.split(), path := tmp_path / "file")
    whole, rng = path.read_bytes(), random.Random(0)
    monkeypatch.setenv("CAPTCHA_DATA_DIR", str(tmp_path / "new"))
    monkeypatch.delenv("CAPTCHA_DATABASE_URL", raising=False)
    places = [*range(100), *range(len(whole) - 60, len(whole)), *rng.sample(range(len(whole)), 40)]
    last_page_end, like_format_0 = len(whole) // 4096 * 4096, whole[:60] + bytes(4) + whole[64:]
    for damaged in (
        *(whole[:place] + bytes([whole[place] ^ 1]) + whole[place + 1 :] for place in places),
        whole[:last_page_end],
        whole + b"\0",
        like_format_0,
        like_format_0[:last_page_end].ljust(len(whole), b"\0"),
    ):
        path.write_bytes(damaged)
        assert "is damaged" in cli(*read.split(), path, fails=True).stderr
    assert not (tmp_path / "new").exists()


def test_a_backup_is_on_the_disk_before_it_replaces_the_last(engine, cli, tmp_path, monkeypatch):
    synced, path = [], tmp_path / "backup"
    monkeypatch.setattr(os, "fsync", lambda file: synced.append((os.fstat(file).st_ino, path.exists())))
    cli("backup", path)
    assert synced == [(path.stat().st_ino, False), (tmp_path.stat().st_ino, True)]


def stopped_in(function, *arguments):
    """Run a command that stops itself when it calls a function of operations.snapshots."""
    program = f"""
import os, signal
from captcha_server.cli import main
from captcha_server.operations import snapshots
snapshots.{function} = lambda *_: os.kill(os.getpid(), signal.SIGSTOP)
main()
"""
    process = subprocess.Popen([sys.executable, "-c", program, *arguments])
    assert os.WIFSTOPPED(os.waitpid(process.pid, os.WUNTRACED)[1])
    return process


@pytest.mark.parametrize("command", ["backup", "pool save"])
def test_what_a_killed_writer_left_is_removed_and_a_live_writers_is_not(visit, cli, tmp_path, command):
    (out := tmp_path / "out").mkdir()
    arguments = [*command.split(), out / "file"]
    write_files(out, {".partial-release0/snapshot": b"", ".partial-personal/notes": b"mine"})
    with stopped_in("append_checksum", *arguments) as writer:
        try:
            cli(*arguments)
            assert len(list(out.glob(".partial-*/files/snapshot"))) == 1
        finally:
            writer.send_signal(signal.SIGKILL)
    cli(*arguments)
    assert {path.name for path in out.iterdir()} == {"file", ".partial-personal"}


def test_what_a_killed_restore_left_is_removed(engine, cli, tmp_path, data_dir):
    with tarfile.open(Path(__file__).parents[1] / "releases/f007b43/files.tar.xz") as archive:
        archive.extract("backup", tmp_path)  # An earlier schema, so restoring it starts by migrating a copy.
    path = tmp_path / "backup"
    with stopped_in("migrate", "restore", path) as restorer:
        restorer.kill()
    assert list(data_dir.glob(".partial-*"))
    cli("restore", path)
    assert not list(data_dir.glob(".partial-*"))


def test_files_in_a_read_only_folder_are_read_and_not_replaced(visit, cli, tmp_path):
    (out := tmp_path / "read only?%41").mkdir()
    cli("backup", out / "backup")
    cli("pool", "save", out / "pool")
    for path in (*out.iterdir(), out):
        path.chmod(0o500)
    # Without this capability, root obeys permissions too.
    obeying = ["setpriv", "--bounding-set=-dac_override"] if os.geteuid() == 0 else []

    def run(*arguments):
        command = [*obeying, sys.executable, "-m", "captcha_server", *arguments]
        return subprocess.run(command, capture_output=True, text=True)

    assert "is read-only" in run("backup", out / "backup").stderr
    assert "Restored" in run("restore", out / "backup", "--replace").stdout
    assert "14 already here" in run("pool", "load", out / "pool").stdout
