"""Two web nodes and two generators that share only PostgreSQL. FLOWS=2000 makes a shorter run."""

import os
import re
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
from sqlalchemy import func, select

from captcha_server.challenges.counters import MICROSECONDS
from captcha_server.db.schema import replies, sources, tiles, traffic
from tests.faults.crowd import Visitor
from tests.support.pools import rows
from tests.support.postgres import fresh_database
from tests.support.servers import eventually, serving

FLOWS, VISITORS = int(os.environ.get("FLOWS", 100_000)), 8

pytestmark = [pytest.mark.slow, pytest.mark.timeout(3600)]


def test_a_cluster_keeps_exact_accounts(postgres, monkeypatch, request, tmp_path):
    monkeypatch.setenv("CAPTCHA_DATABASE_URL", fresh_database(postgres))
    engine, keys = map(request.getfixturevalue, ("engine", "keys"))
    with engine.begin() as connection:
        connection.execute(tiles.update().values(showings=500))  # The generators have work from the start.

    def node(name):
        log = stack.enter_context((tmp_path / f"{name}.log").open("w"))
        return {"env": os.environ | {"CAPTCHA_DATA_DIR": str(tmp_path / name)}, "stderr": log}

    def visit(_):
        visitor = Visitor(urls, keys)
        for _ in range(FLOWS // VISITORS):
            visitor.move()
            assert visitor.verify(visitor.token())["success"]

    def admitted(name):
        return sum(map(int, re.findall(r"Admitted (\d+) tiles", (tmp_path / f"{name}.log").read_text())))

    with ExitStack() as stack:
        for name in ("first", "second"):
            worker = subprocess.Popen([sys.executable, "-m", "captcha_server", "worker"], **node(name))
            stack.callback(stack.enter_context(worker).terminate)
        urls = [stack.enter_context(serving("--no-generator", **node(name))).url for name in ("web1", "web2")]
        eventually(lambda: admitted("first") and admitted("second"), seconds=180)
        started = time.monotonic()
        with ThreadPoolExecutor(VISITORS) as threads:
            list(threads.map(visit, range(VISITORS)))
        print(f"{FLOWS / (time.monotonic() - started):.0f} flows a second")
        eventually(lambda: rows(engine, select(func.sum(sources.c.reveals))) == [(9 * FLOWS,)])
        eventually(lambda: not rows(engine, select(tiles).where(tiles.c.showings >= 500)), seconds=180)
        newest = select(func.max(tiles.c.id))
        eventually(lambda: rows(engine, newest) == [(60 + admitted("first") + admitted("second"),)])

    print(f"the generators made {admitted('first')} and {admitted('second')} tiles")
    totals = [func.sum(traffic.c[name]) for name in ("grids", "answers", "passes", "failures")]
    assert rows(engine, select(*totals)) == [(FLOWS, FLOWS, FLOWS, 0)]
    assert rows(engine, select(func.sum(sources.c.showings))) == [(9 * FLOWS,)]
    counted = select(replies.c.outcome, func.sum(replies.c.amount)).where(replies.c.measure != MICROSECONDS)
    assert rows(engine, counted.group_by(replies.c.outcome)) == [("ok", 4 * FLOWS)]
    assert rows(engine, select(func.count(), func.count(tiles.c.source_id.distinct()))) == [(60, 60)]
    assert not any(
        "Traceback" in log.read_text() or "deadlock" in log.read_text() for log in tmp_path.glob("*.log")
    )
