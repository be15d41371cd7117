"""Whole flows, from asking for a challenge to verifying the answer, on two gunicorn workers.

usage: python -m benchmarks.serving [flows] [scale] [postgresql]

Ours is a proof of work, a grid, its answer and the token's verification, each flow from a new address, with
limits on. The proof of work is set to next to nothing. Django's is a new challenge, its picture and the form.
All three parts take under three minutes. CPU time is the server's, with its database's.
"""

import base64
import os
import random
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import msgspec
import psutil
from sqlalchemy import Engine, func, select

from benchmarks.installs import TILES_A_SOURCE, fill_pool, fill_traffic, label, renew_oldest
from benchmarks.load import Flow, Outcome, drive, request
from benchmarks.ratios import in_turns, print_ratio, spread
from captcha_server.challenges.sites import add_site
from captcha_server.corpus.importing import import_corpus
from captcha_server.db import changing_pool, open_database
from captcha_server.db.schema import sources
from captcha_server.pool.supplies import OWN, SCENES, Supply
from captcha_server.settings import Settings
from tests.support.postgres import fresh_database, running_postgres
from tests.support.visits import solved

SECONDS, ROUNDS = 2, 5
FORM = "application/x-www-form-urlencoded"
_RENEWED_A_SECOND = 25


def our_flow(sitekey: str, secret: str) -> Flow:
    address = socket.inet_ntoa(random.randbytes(4))

    def post(path: str, **fields: object) -> bytes:
        body = msgspec.json.encode({"sitekey": sitekey, "origin": "http://localhost", **fields})
        return request("POST", path, body, Content_Type="application/json", X_Forwarded_For=address)

    task = msgspec.json.decode((yield post("/widget/puzzle")))["task"]
    grid = msgspec.json.decode((yield post("/widget/challenge", **solved(task))))
    start = base64.b64encode(label(grid["category"])).decode()
    right = [place for place, tile in enumerate(grid["tiles"]) if tile.startswith(start)]
    token = msgspec.json.decode((yield post("/widget/answer", challenge=grid["id"], selected=right)))["token"]
    verdict = yield request(
        "POST", "/siteverify", f"secret={secret}&response={token}".encode(), Content_Type=FORM
    )
    assert msgspec.json.decode(verdict)["success"]


def djangos_flow() -> Flow:
    challenge = msgspec.json.decode(
        (yield request("GET", "/captcha/refresh/", X_Requested_With="XMLHttpRequest"))
    )
    assert (yield request("GET", challenge["image_url"])).startswith(b"\x89PNG")
    fields = f"captcha_0={challenge['key']}&captcha_1=passed".encode()
    assert msgspec.json.decode((yield request("POST", "/submit", fields, Content_Type=FORM)))["success"]


@dataclass
class Server:
    port: int
    flow: Callable[[], Flow]
    parents: Sequence[psutil.Process]

    def __call__(self, seconds: float, **load: float) -> tuple[Outcome, float]:
        """The outcome of a round, and the milliseconds of CPU time that a flow took."""
        before, outcome = self._cpu_seconds(), drive(self.port, self.flow, seconds, **load)
        return outcome, 1000 * (self._cpu_seconds() - before) / outcome.flows

    def _cpu_seconds(self) -> float:
        total = 0.0
        for process in (each for parent in self.parents for each in (parent, *parent.children())):
            with suppress(psutil.NoSuchProcess):
                total += sum(process.cpu_times()[:4])  # With that of children who have ended.
        return total


@contextmanager
def gunicorn(folder: str, flow: Callable[[], Flow], *options: str, url: str = "") -> Iterator[Server]:
    settings = {"DATA_DIR": folder, "DATABASE_URL": url, "GRID_HASHES": "1", "TRUSTED_PROXIES": "1"}
    environment = os.environ | {f"CAPTCHA_{name}": value for name, value in settings.items()}
    with socket.create_server(("127.0.0.1", 0)) as listener:
        command = [sys.executable, "-m", "gunicorn", "-c", "deploy/gunicorn.conf.py", *options]
        command += ["-b", f"fd://{listener.fileno()}"]
        with subprocess.Popen(command, env=environment, pass_fds=[listener.fileno()]) as process:
            try:
                server = Server(listener.getsockname()[1], flow, [psutil.Process(process.pid)])
                server(0.1)  # It ends once a worker has started.
                server(SECONDS)
                yield server
                memory = max(worker.memory_info().rss for worker in server.parents[0].children())
                print(f"  largest worker: {memory / 1e6:.0f} MB")
            finally:
                process.terminate()


@contextmanager
def ours(
    tiles: int, supply: Supply = OWN, attempts: int = 0, url: str = ""
) -> Iterator[tuple[Server, Engine]]:
    with tempfile.TemporaryDirectory() as folder:
        engine, rng = open_database(Settings(data_dir=Path(folder), database_url=url)), random.Random(0)
        count = tiles // TILES_A_SOURCE if supply is OWN else tiles
        fill_pool(engine, count, rng, max(10, tiles // 1000), supply)
        fill_traffic(engine, attempts, rng)
        site, secret = add_site(engine, ["localhost"])
        engine.dispose()
        os.sync()
        with gunicorn(folder, partial(our_flow, site.sitekey, secret), url=url) as server:
            yield server, engine
        engine.dispose()


@contextmanager
def django() -> Iterator[Server]:
    """On one thread a worker, where it keeps its database connection and so is fastest."""
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(
            [sys.executable, "-m", "benchmarks.django_site"], env={"CAPTCHA_DATA_DIR": folder}, check=True
        )
        with gunicorn(folder, djangos_flow, "-k", "gthread", "benchmarks.django_site") as server:
            yield server


def while_renewing(server: Server, engine: Engine, supply: Supply, seconds: float) -> tuple[Outcome, float]:
    """A round in which tiles retire and arrive, as fast as a core can store them."""
    over, rng = threading.Event(), random.Random()

    def renew() -> None:
        while not over.wait(0.4):
            renew_oldest(engine, round(0.4 * _RENEWED_A_SECOND), supply, rng)

    (renewing := threading.Thread(target=renew)).start()
    try:
        return server(seconds)
    finally:
        over.set()
        renewing.join()


def compare(work: str, target: str, contenders: dict[str, Callable[[float], tuple[Outcome, float]]]) -> None:
    rates = []
    for name, rounds in in_turns(contenders, [SECONDS] * ROUNDS)[1].items():
        outcomes, cpu = zip(*rounds, strict=True)
        rates.append([outcome.flows / outcome.seconds for outcome in outcomes])
        p99 = spread([outcome.p99_ms for outcome in outcomes], 0)
        print(f"  {name:22} {spread(rates[-1], 0)} flows a second, p99 {p99} ms, CPU {spread(cpu)} ms a flow")
    print_ratio(work, *rates, target)


def flows(_: Path | None = None) -> None:
    with ours(1000, SCENES) as (small, _), django() as peer:
        compare("Flows against Django", "2, and p99 no worse", {"ours": small, "django-simple-captcha": peer})


def scale(_: Path | None = None) -> None:
    for supply in (SCENES, OWN):
        with ours(100_000, supply, attempts=10**5) as large, ours(1000, supply) as small:
            pools = {"100,000 tiles": large, "1,000 tiles": small}
            contenders = {name: partial(while_renewing, *pool, supply) for name, pool in pools.items()}
            compare(f"Flows from a large pool of {supply.title}", "0.9", contenders)
            if supply is OWN:
                _after_an_edit(*large)


def _after_an_edit(server: Server, engine: Engine) -> None:
    before = server(SECONDS, rate=100)[0].slowest_ms
    with changing_pool(engine) as connection:
        connection.execute(
            sources.delete().where(sources.c.id == select(func.min(sources.c.id)).scalar_subquery())
        )
    after = server(2 * SECONDS, rate=100)[0].slowest_ms
    print(f"Slowest of 100 flows a second: {before:.0f} ms before a corpus edit, {after:.0f} ms after it.")


def postgresql(_: Path | None = None) -> None:
    """A cluster of its own on a Unix socket. Like SQLite, it does not wait for the disk at a commit."""
    with (
        running_postgres() as folder,
        ours(1000, SCENES, url=fresh_database(folder)) as (shared, _),
        ours(1000, SCENES) as (local, _),
    ):
        postmaster = int(Path(folder, "cluster", "postmaster.pid").read_text().split()[0])
        shared.parents = [*shared.parents, psutil.Process(postmaster)]
        compare("Flows on PostgreSQL", "0.5", {"PostgreSQL": shared, "SQLite": local})


def contention(data: Path) -> None:
    """Made-up tiles have no sources to craft from, so a second install keeps the generator busy. The first
    gets a new batch before each round."""
    for tiles in (1000, 100_000):
        with ExitStack() as stack:
            server, engine = stack.enter_context(ours(tiles))
            folder = stack.enter_context(tempfile.TemporaryDirectory())
            import_corpus(open_database(Settings(data_dir=Path(folder))), data / "photos")
            command, environment = (
                [sys.executable, "-m", "captcha_server", "worker"],
                os.environ | {"CAPTCHA_DATA_DIR": folder},
            )
            worker = stack.enter_context(subprocess.Popen(command, env=environment, stderr=subprocess.PIPE))
            stack.callback(worker.terminate)
            next(line for line in worker.stderr if b"Admitted" in line)
            p99s = []
            for _ in range(ROUNDS):
                renew_oldest(engine, _RENEWED_A_SECOND, OWN, random.Random())
                p99s.append(server(SECONDS, clients=32, rate=100)[0].p99_ms)
            print(f"p99 beside the generator, {tiles:,} tiles: {spread(p99s, 0)} ms. Target: 50.")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (flows, scale, postgresql)}
    for name in sys.argv[1:] or parts:
        parts[name]()
