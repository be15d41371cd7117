"""Whole flows, from asking for a challenge to verifying the answer, on two gunicorn workers and SQLite.

Ours is a puzzle, a grid, its answer and the token's verification, each flow from a new address, with limits
on. The proof of work is set to next to nothing. Django's is a new challenge, its picture and the form.
"""

import base64
import os
import random
import socket
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

import msgspec
import psutil
from benchmarks.client import solved

from benchmarks.installs import TILES_A_SOURCE, fill_pool, fill_traffic
from benchmarks.load import Flow, Outcome, drive, request
from benchmarks.ratios import in_turns, print_ratio, spread
from captcha_server.challenges.sites import add_site
from captcha_server.corpus.importing import import_corpus
from captcha_server.db import open_database, restocking
from captcha_server.settings import Settings

SECONDS, ROUNDS = 4, 9
FORM = "application/x-www-form-urlencoded"

Contender = Callable[..., Outcome]


def our_flow(sitekey: str, secret: str) -> Flow:
    address = socket.inet_ntoa(random.randbytes(4))

    def post(path: str, **fields: object) -> bytes:
        body = msgspec.json.encode({"sitekey": sitekey, "origin": "http://localhost", **fields})
        return request("POST", path, body, Content_Type="application/json", X_Forwarded_For=address)

    task = msgspec.json.decode((yield post("/widget/puzzle")))["task"]
    grid = msgspec.json.decode((yield post("/widget/challenge", **solved(task))))
    label = base64.b64encode(int(grid["category"]).to_bytes(3)).decode()
    right = [place for place, tile in enumerate(grid["tiles"]) if tile.startswith(label)]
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


@contextmanager
def gunicorn(folder: str, flow: Callable[[], Flow], *application: str) -> Iterator[Contender]:
    settings = {"CAPTCHA_DATA_DIR": folder, "CAPTCHA_GRID_HASHES": "1", "CAPTCHA_TRUSTED_PROXIES": "1"}
    with socket.create_server(("127.0.0.1", 0)) as listener:
        command = [
            "gunicorn",
            "-c",
            "deploy/gunicorn.conf.py",
            "-b",
            f"fd://{listener.fileno()}",
            *application,
        ]
        with subprocess.Popen(
            [sys.executable, "-m", *command], env=os.environ | settings, pass_fds=[listener.fileno()]
        ) as server:
            try:
                contender = partial(drive, listener.getsockname()[1], flow)
                contender(3)
                yield contender
                memory = max(worker.memory_info().rss for worker in psutil.Process(server.pid).children())
                print(f"  largest worker: {memory / 1e6:.0f} MB")
            finally:
                server.terminate()


@contextmanager
def ours(tiles: int, attempts: int = 0) -> Iterator[tuple[Contender, Settings]]:
    with tempfile.TemporaryDirectory() as folder:
        engine, rng = open_database(settings := Settings(data_dir=Path(folder))), random.Random(0)
        fill_pool(engine, tiles // TILES_A_SOURCE, rng, categories=max(10, tiles // 1000))
        fill_traffic(engine, attempts, rng)
        site, secret = add_site(engine, ["localhost"])
        engine.dispose()
        os.sync()
        with gunicorn(folder, partial(our_flow, site.sitekey, secret)) as contender:
            yield contender, settings


@contextmanager
def django() -> Iterator[Contender]:
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(
            [sys.executable, "-m", "benchmarks.django_site"], env={"CAPTCHA_DATA_DIR": folder}, check=True
        )
        with gunicorn(folder, djangos_flow, "benchmarks.django_site") as contender:
            yield contender


def compare(work: str, target: str, contenders: dict[str, Contender]) -> None:
    rates = []
    for name, outcomes in in_turns(contenders, [SECONDS] * ROUNDS)[1].items():
        rate, p99 = zip(*outcomes, strict=True)
        print(f"  {name:22} {spread(rate, 0)} flows a second, p99 {spread(p99, 0)} ms")
        rates.append(rate)
    print_ratio(work, *rates, target)


def flows(_: Path) -> None:
    with ours(1000) as (small, _), django() as peer:
        compare("Flows against Django", "2, and p99 no worse", {"ours": small, "django-simple-captcha": peer})


def scale(_: Path) -> None:
    with ours(100_000, attempts=10**6) as (large, _), ours(1000) as (small, _):
        compare("Flows from a large pool", "0.9", {"100,000 tiles": large, "1,000 tiles": small})


def contention(data: Path) -> None:
    """Made-up tiles have no sources to craft from, so a second install keeps the generator busy. The first is
    told of a new batch before each round."""
    for tiles in (1000, 100_000):
        with ExitStack() as stack:
            contender, settings = stack.enter_context(ours(tiles))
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
                with restocking(open_database(settings)):
                    pass
                p99s.append(contender(SECONDS, clients=32, rate=100).p99_ms)
            print(f"p99 beside the generator, {tiles:,} tiles: {spread(p99s, 0)} ms. Target: 50.")
