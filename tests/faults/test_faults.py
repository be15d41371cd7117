"""Each fault strikes under load. `crowd_at` checks the tokens, and that service returns by itself."""

import os
import resource
import socket
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from hashlib import sha256
from select import select as select_readable

import pytest
import requests
from sqlalchemy import func, select
from werkzeug import Request, Response
from werkzeug.serving import make_server

from captcha_server.adversarial.weights import REVISIONS, model_file
from captcha_server.db.schema import sources, tiles
from captcha_server.tasks.queue import Queue
from tests.faults.crowd import InterruptedFlowError, Visitor, crowd_at
from tests.support.pools import QUICK, rows, stock_scenes_and_demo, use_quick_recipe
from tests.support.postgres import crash_postgres, fresh_database, start_postgres
from tests.support.servers import eventually, free_port, is_alive, serving


@contextmanager
def crowded(keys, log, *options):
    with serving(*options, stderr=log) as server:
        with crowd_at([server.url], keys) as crowd:
            family = server.processes()
            yield server, crowd
        family += server.processes()
    eventually(lambda: not any(map(is_alive, family)))


def newest_tile(engine):
    return rows(engine, select(func.max(tiles.c.id)))[0][0]


def makes_tiles(engine, seconds=120):
    newest = newest_tile(engine)
    eventually(lambda: newest_tile(engine) > newest, seconds)


@pytest.mark.parametrize(("victim", "cause"), [(-1, "SIGKILL"), (0, "web server stopped with status -9")])
def test_kill_9_of_a_web_worker_or_of_their_master(keys, log, victim, cause):
    with crowded(keys, log, "--no-generator") as (server, crowd):
        for _ in range(2):
            eventually(lambda: len(server.processes("web-service")) == 3)
            server.processes("web-service")[victim].kill()
            eventually(lambda: cause in log.says())
            crowd.passes_again(100)


def test_kill_9_of_the_generator_in_mid_batch(engine, settings, keys, log):
    use_quick_recipe(engine, steps=10)
    stock_scenes_and_demo(engine)
    with serving(stderr=log) as server:
        makes_tiles(engine)
        eventually(settings.device_file("batch").exists)
        server.processes("generator-service")[0].kill()
        eventually(lambda: "generator stopped with status -9" in log.says())
        makes_tiles(engine)
    assert "perhaps for want of memory. Batches now hold 3" in log.says()


@pytest.mark.slow
def test_kill_9_of_serve(each_database, keys, log):
    """The second start stands for systemd's or Docker's."""
    port = "--port", str(free_port())
    with ExitStack() as servers:
        first = servers.enter_context(serving(*port, stderr=log))
        with crowd_at([first.url], keys):
            family = first.processes()
            first.process.kill()
            eventually(lambda: not any(map(is_alive, family)))
            servers.enter_context(serving(*port, stderr=log))


@pytest.mark.slow
def test_a_graceful_stop_answers_what_it_has_begun_and_writes_its_counts(each_database, engine, keys, log):
    with serving("--no-generator", stderr=log) as server:
        visitor = Visitor([server.url], keys)
        body = f"secret={keys[1]}&response={visitor.token()}".encode()
        with socket.create_connection(("127.0.0.1", int(server.url.rpartition(":")[2]))) as connection:
            headers = f"Content-Type: application/x-www-form-urlencoded\r\nContent-Length: {len(body)}"
            connection.sendall(f"POST /siteverify HTTP/1.1\r\nHost: a\r\n{headers}\r\n\r\n".encode())
            time.sleep(0.5)
            server.process.terminate()
            time.sleep(1)
            connection.sendall(body)
            assert b'"success":true' in connection.makefile("rb").read()
        assert server.process.wait() == 0
    assert rows(engine, select(func.sum(sources.c.reveals))) == [(9,)]


def test_postgresql_crashes_and_restarts(postgres, monkeypatch, request, log):
    monkeypatch.setenv("CAPTCHA_DATABASE_URL", fresh_database(postgres))
    engine, keys = map(request.getfixturevalue, ("engine", "keys"))
    use_quick_recipe(engine, steps=10)
    stock_scenes_and_demo(engine)
    with crowded(keys, log) as (server, crowd):
        makes_tiles(engine)
        crash_postgres(postgres)
        try:
            eventually(lambda: "generator is waiting for its database" in log.says())
            assert requests.get(f"{server.url}/readyz").status_code == 503
        finally:
            start_postgres(postgres)
        makes_tiles(engine)
    assert crowd.interruptions["database-unavailable"]
    assert "The database is unavailable: connection" in log.says()


@pytest.fixture
def small_disk(data_dir):
    data_dir.mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=64m", "tmpfs", data_dir], check=False).returncode:
        pytest.skip("mounting a small disk takes root on Linux")
    yield data_dir
    subprocess.run(["umount", "--lazy", data_dir], check=True)


@pytest.mark.sqlite
@pytest.mark.slow
def test_the_disk_fills(small_disk, engine, keys, log):
    use_quick_recipe(engine, steps=10)
    with crowded(keys, log) as (_, crowd):
        makes_tiles(engine)
        with suppress(OSError), (small_disk / "ballast").open("wb", buffering=0) as ballast:
            while "generator is waiting" not in log.says() or not crowd.interruptions:
                with suppress(OSError):
                    ballast.write(bytes(2**20))
                time.sleep(0.001)
        (small_disk / "ballast").unlink()
        makes_tiles(engine)
    assert "The database is unavailable: database or disk is full" in log.says()


@pytest.mark.sqlite
@pytest.mark.slow
def test_a_server_with_a_full_disk_is_not_ready(small_disk, engine, keys, log):
    def readiness():
        return requests.get(f"{server.url}/readyz").status_code

    with serving("--no-generator", "--workers", "1", stderr=log) as server:
        assert readiness() == 200
        engine.dispose()
        with suppress(OSError), (small_disk / "ballast").open("wb", buffering=0) as ballast:
            while True:
                ballast.write(bytes(4096))
        visitor = Visitor([server.url], keys)
        with pytest.raises(InterruptedFlowError, match="database-unavailable"):
            [visitor.token() for _ in range(2000)]
        time.sleep(0.2)  # A probe that succeeded stands for this long.
        assert readiness() == 503
        (small_disk / "ballast").unlink()
        assert readiness() == 200


@pytest.mark.slow
def test_the_model_hub_is_unreachable(engine, keys, log, tmp_path, monkeypatch):
    models = [model.partition("@")[0] for model in (*QUICK["surrogates"], QUICK["judge"])]
    files = {
        f"/{model}/resolve/{REVISIONS[model]}/{name}": model_file(model, name, None).read_bytes()
        for model in models
        for name in ("config.json", "model.safetensors")
    }

    @Request.application
    def hub(request):
        if (data := files.get(request.path)) is None:
            return Response(status=404)
        commit = request.path.split("/")[-2]
        return Response(data, headers={"ETag": f'"{sha256(data).hexdigest()}"', "X-Repo-Commit": commit})

    port = free_port()
    for name in [name for name in os.environ if name.startswith("HF_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HF_HOME", str(tmp_path / "models"))
    monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{port}")
    use_quick_recipe(engine)
    with crowded(keys, log) as (_, crowd):
        eventually(lambda: "Cannot download config.json of the model" in log.says(), seconds=120)
        back = make_server("127.0.0.1", port, hub)
        threading.Thread(target=back.serve_forever).start()
        try:
            makes_tiles(engine, seconds=200)
        finally:
            back.shutdown()
    assert not crowd.interruptions


@pytest.mark.slow
def test_a_model_runs_out_of_memory(engine, settings, keys, log, monkeypatch):
    monkeypatch.setenv("CAPTCHA_BATCH_SIZE", "12")
    use_quick_recipe(engine)
    with crowded(keys, log) as (server, crowd):
        makes_tiles(engine)
        [generator] = server.processes("generator-service")
        generator.rlimit(resource.RLIMIT_DATA, (generator.memory_info().data + 300 * 2**20,) * 2)
        use_quick_recipe(engine, steps=1, surrogates=["timm/resnet18.a1_in1k@640"])
        Queue(engine, settings).wake()
        eventually(lambda: "memory. Batches now hold 6" in log.says(), seconds=120)
        makes_tiles(engine)
    assert not crowd.interruptions


@pytest.mark.slow
def test_a_flood_of_unanswered_challenges(each_database, engine, keys, log):
    def flood(url, moves):
        bot, outcomes = Visitor([url], keys), set()
        for _ in range(2500):
            if moves:
                bot.move()
            try:
                outcomes.add(bot.grid()["steps"])
            except InterruptedFlowError as error:
                outcomes.add(str(error))
        return outcomes

    with crowded(keys, log, "--no-generator") as (server, crowd), ThreadPoolExecutor() as threads:
        one_address, *many = threads.map(flood, [server.url] * 4, [False, True, True, True])
        assert 2 in one_address
        assert all(2 in outcomes for outcomes in many)
    assert set(crowd.interruptions) <= {"more-work"}
    assert len(rows(engine, select(tiles))) == 60


@pytest.mark.slow
def test_slow_clients(keys, log):
    openings = [
        b"",
        b"POST /siteverify HTTP/1.1\r\nHost: a\r\nX-Slow: ",
        b"POST /widget/answer HTTP/1.1\r\nHost: a\r\nContent-Length: 9000\r\n\r\n",
        b"POST /admin/corpus/archive HTTP/1.1\r\nHost: a\r\nContent-Length: 9000\r\n\r\n",
        b"GET /healthz HTTP/1.1\r\nHost: a\r\nConnection: close\r\n\r\n",
    ]
    with crowded(keys, log, "--no-generator") as (server, crowd), ExitStack() as sockets:
        address = "127.0.0.1", int(server.url.rpartition(":")[2])
        slow = {
            sockets.enter_context(socket.create_connection(address)): opening for opening in openings * 60
        }
        for connection, opening in slow.items():
            connection.sendall(opening)

        def drip():
            time.sleep(0.4)
            for connection in list(slow):
                if select_readable([connection], [], [], 0)[0]:
                    assert connection.recv(12) in (b"HTTP/1.1 200", b"HTTP/1.1 303", b"HTTP/1.1 408")
                    del slow[connection]
                elif slow[connection]:
                    connection.sendall(b"a")
            return not any(b"Content-Length" in opening for opening in slow.values())

        with ThreadPoolExecutor() as threads:
            dripping = threads.submit(eventually, drip)
            crowd.passes_again(200)
            dripping.result()
    assert not crowd.interruptions
