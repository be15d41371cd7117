import socket
import subprocess
import sys
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest
import requests
from sqlalchemy import func, select

from captcha_server.challenges.sites import add_site
from captcha_server.db import alone
from captcha_server.db.schema import sources, tiles
from tests.support.pools import (
    add_pictures,
    own_tiles,
    rows,
    stock_scenes_and_demo,
    stock_without_noise,
    use_quick_recipe,
)
from tests.support.servers import eventually, is_alive, serving


@pytest.fixture
def keys(engine):
    add_pictures(engine, {"ant": 6, "bee": 6})
    stock_without_noise(engine)
    site, secret = add_site(engine, ["localhost"])
    return site.sitekey, secret


def all_at_once(count, request):
    barrier = threading.Barrier(count)

    def send(_):
        barrier.wait()
        return request().json()

    with ThreadPoolExecutor(count) as threads:
        return list(threads.map(send, range(count)))


def test_of_50_concurrent_answers_and_verifications_one_succeeds(each_database, engine, keys):
    sitekey, secret = keys
    with serving("--no-generator", "--workers", "3") as server:
        answer = server.solved_challenge(engine, sitekey)
        replies = all_at_once(50, lambda: server.post("/widget/answer", json=answer))
        assert Counter(reply.get("error") for reply in replies) == {None: 1, "already-answered": 49}
        [fields] = [{"secret": secret, "response": reply["token"]} for reply in replies if "token" in reply]
        verdicts = all_at_once(50, lambda: server.post("/siteverify", data=fields))
    outcomes = Counter((verdict["success"], *verdict["error-codes"]) for verdict in verdicts)
    assert outcomes == {(True,): 1, (False, "already-seen-response"): 49}


def test_workers_share_limits_and_one_puzzle_buys_one_grid(each_database, engine, keys):
    with serving("--no-generator", "--workers", "3") as server:
        visit = server.visit(engine, *keys)
        paid = visit.asking | visit.work()
        replies = all_at_once(20, lambda: server.post("/widget/challenge", json=paid))
        assert Counter(reply.get("error") for reply in replies) == {None: 1, "already-answered": 19}
        saved = [visit.asking | visit.work() for _ in range(20)]
        replies = all_at_once(20, lambda: server.post("/widget/challenge", json=saved.pop()))
    outcomes = Counter(reply.get("steps") or reply["error"] for reply in replies)
    assert outcomes[1] == 3
    assert outcomes["more-work"] >= 16


def test_a_restart_serves_at_once_and_revives_nothing(engine, keys):
    sitekey, secret = keys
    with serving("--no-generator") as server:
        answers = [server.solved_challenge(engine, sitekey) for _ in range(2)]
        used, unused = (server.post("/widget/answer", json=answer).json()["token"] for answer in answers)
        assert server.post("/siteverify", data={"secret": secret, "response": used}).json()["success"]
    assert server.process.returncode == 0
    assert rows(engine, select(func.sum(tiles.c.showings))) == [(18,)]
    with serving("--no-generator") as server:
        assert server.is_ready()
        assert server.post("/widget/answer", json=answers[0]).status_code == 409
        assert not server.post("/siteverify", data={"secret": secret, "response": used}).json()["success"]
        assert server.post("/siteverify", data={"secret": secret, "response": unused}).json()["success"]


def test_a_killed_generator_loses_only_its_batch(engine):
    add_pictures(engine, {"ant": 9, "bee": 9})
    use_quick_recipe(engine, steps=10)
    stock_scenes_and_demo(engine)
    in_hand = select(sources.c.id).where(sources.c.id.not_in(select(tiles.c.source_id)))
    with serving() as server:
        eventually(
            lambda: own_tiles(engine) and rows(engine, in_hand.where(sources.c.leased_until > time.time())),
            seconds=180,
        )
        [generator] = server.processes("generator-service")
        generator.kill()
        kept = {tile.id for tile in own_tiles(engine)}
        assert len(kept) < 18
        eventually(lambda: not rows(engine, in_hand), seconds=180)
        assert server.is_ready()
    final = {tile.id for tile in own_tiles(engine)}
    assert len(final) == 18
    assert kept < final


@pytest.mark.parametrize("ending", ["terminate", "kill"])
def test_no_process_outlives_serve(keys, ending):
    with serving() as server:
        eventually(lambda: len(server.processes()) == 4)
        family = server.processes()
        getattr(server.process, ending)()
        eventually(lambda: not any(map(is_alive, family)))


def test_a_generator_error_is_logged_and_flagged_without_its_text(tmp_path, monkeypatch):
    monkeypatch.setenv("CAPTCHA_MODELS_DIR", str(tmp_path / "no-models"))
    with (tmp_path / "log").open("w") as log, serving(stderr=log) as server:
        eventually(lambda: requests.get(f"{server.url}/readyz").json()["generator_failing"], seconds=180)
        assert "no-models" not in requests.get(f"{server.url}/readyz").text
    assert "no-models" in (tmp_path / "log").read_text()


def test_an_oversized_body_is_refused_before_it_is_sent(keys):
    with serving("--no-generator") as server:
        address = ("127.0.0.1", int(server.url.rpartition(":")[2]))
        for path, status in (("/widget/answer", b"413"), ("/siteverify", b"200")):
            with socket.create_connection(address, timeout=30) as connection:
                headers = "Host: localhost\r\nContent-Type: application/json\r\nContent-Length: 999999999"
                connection.sendall(f"POST {path} HTTP/1.1\r\n{headers}\r\n\r\n".encode())
                assert connection.recv(4096).split()[1] == status


def test_a_chunked_body_and_a_raw_query_string_are_read(engine, keys):
    with serving("--no-generator") as server:
        parts = f"secret={keys[1]}&", f"response={server.visit(engine, *keys).token()}"
        form = {"Content-Type": "application/x-www-form-urlencoded"}
        assert server.post("/siteverify", data=map(str.encode, parts), headers=form).json()["success"]
        with socket.create_connection(("127.0.0.1", int(server.url.rpartition(":")[2]))) as connection:
            connection.sendall("GET /siteverify?secret=é HTTP/1.1\r\nHost: localhost\r\n\r\n".encode())
            assert connection.recv(4096).split()[1] in (b"200", b"400")


@pytest.mark.sqlite
def test_requests_that_wait_for_the_write_lock_hold_up_no_others(engine, keys):
    with serving("--no-generator", "--workers", "1") as server, ThreadPoolExecutor(40) as threads:
        visit = server.visit(engine, *keys)
        fields = {"secret": keys[1], "response": visit.token()}
        with alone(engine):
            waiting = [threads.submit(server.post, "/siteverify", data=fields) for _ in range(40)]
            for path in ["/healthz", "/1/api.js", "/static/frame.js"] * 20:
                assert requests.get(server.url + path, timeout=20).ok
            assert not any(reply.done() for reply in waiting)
        assert Counter(reply.result().json()["success"] for reply in waiting) == {True: 1, False: 39}


def test_a_busy_port_is_named(cli):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        [line] = cli("serve", "--port", port, fails=True).stderr.splitlines()
    assert f"port {port}" in line


def test_a_web_worker_imports_nothing_heavy(keys):
    program = """
import sys
from captcha_server import cli
from captcha_server.web import create_app, server
body = {"sitekey": sys.argv[1], "origin": "localhost"}
reply = create_app().test_client().post("/widget/puzzle", json=body)
print(reply.status_code, *sorted({"torch", "numpy", "PIL"} & set(sys.modules)))
"""
    assert subprocess.check_output([sys.executable, "-c", program, keys[0]], text=True) == "200\n"
