"""No secret reaches an error, a log or the dashboard's list of changes."""

import json
import subprocess
import sys
from pathlib import Path
from urllib.parse import quote

import psycopg
import pytest
from psycopg import sql
from sqlalchemy import select

from captcha_server.db import open_database
from captcha_server.db.schema import changes
from captcha_server.db.secrets import install_secret
from captcha_server.settings import read_settings
from captcha_server.tasks.queue import Queue, Task
from tests.support.pools import rows
from tests.support.postgres import fresh_database
from tests.support.servers import free_port

PASSWORD = "hunter2 p@ss%zz/w:rd?#'swordfish"


@pytest.fixture(scope="module")
def guarded(postgres):
    """The server's socket folder, once it asks the user `guarded` for a password."""
    rules = Path(postgres, "cluster/pg_hba.conf")
    rules.write_text(f"local all guarded scram-sha-256\n{rules.read_text()}")
    with psycopg.connect(host=postgres, user="captcha", dbname="postgres", autocommit=True) as connection:
        connection.execute(sql.SQL("CREATE USER guarded SUPERUSER PASSWORD {}").format(PASSWORD))
        connection.execute("SELECT pg_reload_conf()")
    return postgres


@pytest.mark.parametrize(
    "form",
    [
        "postgresql://guarded:{raw}@/{place}",
        "postgresql://guarded:{escaped}@/{place}",
        "postgres://guarded@/{place}&password={escaped}",
        "postgresql://:5432/{place}&user=guarded&password={raw}",
        " postgresql://guarded:{raw}@/{place}&options=-c statement_timeout=9000\n",
        "postgresql://guarded:{escaped}@/{place}&options=-c%20statement_timeout%3D9000",
    ],
)
def test_the_database_and_the_queue_connect_however_a_url_is_spelled(guarded, cli, monkeypatch, form):
    place = fresh_database(guarded).partition("@/")[2]

    def use(password):
        url = form.format(raw=password, escaped=quote(password, safe=""), place=place)
        monkeypatch.setenv("CAPTCHA_DATABASE_URL", url)

    use(PASSWORD)
    engine = open_database(settings := read_settings())
    queue = Queue(engine, settings)
    queue.wake()
    assert queue.huey.pending_count() == len(Task)
    timeout = queue.huey.storage.conn.execute("SHOW statement_timeout").fetchone()
    assert timeout == ("9s" if "options" in form else "0",)
    queue.huey.storage.close()
    engine.dispose()

    use(f"{PASSWORD}!")
    [line] = cli("site", "list", fails=True).stderr.splitlines()
    assert "password authentication failed" in line
    assert "hunter2" not in line
    assert "swordfish" not in line


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://me:hunter2/db",
        "postgresql://me:1?hunter2=x@/db?host={folder}",
        "postgresql://me@/db?host={folder}&password=a&hunter2=b",
        "postgresql://captcha@/db password=hunter2?host={folder}",
        "host={folder} password=hunter2",
        "mysql://me:hunter2@/db",
    ],
)
def test_a_mistaken_url_is_refused_without_its_password(postgres, cli, monkeypatch, url):
    monkeypatch.setenv("CAPTCHA_DATABASE_URL", url.format(folder=postgres))
    [line] = cli("site", "list", fails=True).stderr.splitlines()
    assert "hunter2" not in line
    assert "hunter2" not in repr(read_settings())


@pytest.mark.parametrize("log_format", ["text", "json"])
def test_no_log_line_warning_or_traceback_holds_a_secret(monkeypatch, log_format):
    secrets = [PASSWORD, "metrics-0123456789abcdef", "hub-0123456789", f"0x{'a1' * 20}", f"hf_{'Ab' * 17}"]
    monkeypatch.setenv("CAPTCHA_DATABASE_URL", f"postgresql://me:{quote(PASSWORD)}@/db")
    monkeypatch.setenv("CAPTCHA_METRICS_TOKEN", secrets[1])
    monkeypatch.setenv("HF_TOKEN", secrets[2])
    program = """
import logging, sys, threading, warnings
from captcha_server.db.engine import database_url
from captcha_server.logs import configure_logs
from captcha_server.settings import read_settings

configure_logs(sys.argv[1])
database_url(read_settings())
def fail(where):
    raise ValueError(f"{where} {sys.argv[2]}")
library = logging.getLogger("library")
library.handlers, library.propagate = [logging.StreamHandler()], False
library.warning("own-handler %s", sys.argv[2])
warnings.warn(f"in-warning {sys.argv[2]}")
try:
    fail("in-traceback")
except ValueError:
    logging.exception("Failed.")
(thread := threading.Thread(target=fail, args=["in-thread"])).start()
thread.join()
fail("in-crash")
"""
    quoted = " ".join([*secrets, "/admin/set-up?key=set-up-key", "Bearer other-token"])
    log = subprocess.run([sys.executable, "-c", program, log_format, quoted], capture_output=True, text=True)
    for place in ("own-handler", "in-warning", "in-traceback", "in-thread", "in-crash"):
        assert f"{place} ***" in log.stderr
    assert [secret for secret in (*secrets, "set-up-key", "other-token") if secret in log.stderr] == []


def test_a_secret_typed_in_the_wrong_place_is_not_repeated(engine, cli):
    site = json.loads(cli("site", "add", "example.com", "--json").stdout)
    for command in (["site", "remove"], ["site", "list"], ["restore"]):
        assert site["secret"] not in cli(*command, site["secret"], fails=True).stderr
    cli("site", "set", site["sitekey"], "--contact", "https://me:hunter2@example.com/help")
    logged = repr(rows(engine, select(changes.c.text)))
    assert "@example.com/help" in logged
    assert "hunter2" not in logged


def test_doctor_does_not_print_its_key(engine, cli):
    said = cli("doctor", "--no-generator", "--url", f"http://127.0.0.1:{free_port()}/a b", fails=True).output
    assert "does not reach this install" in said
    assert install_secret(engine, "doctor") not in said
