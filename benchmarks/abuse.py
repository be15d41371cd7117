"""Bots against the real server for an hour of its time, on the pool in CAPTCHA_DATA_DIR.

usage: python -m benchmarks.abuse [--speed 20] [--difficulty normal]

The server's clock runs `--speed` times too fast, and its puzzles are scaled down. The hashes that it demands
are scaled back up, and priced at this machine's native speed. Give it a copy of a data folder.
"""

import argparse
import hashlib
import ipaddress
import multiprocessing
import random
import socket
import time
import timeit
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from msgspec.structs import replace

from benchmarks.client import Client, hashes_of, solved, tile_labels
from captcha_server.challenges.difficulty import DIFFICULTIES
from captcha_server.challenges.proof_of_work import ProofOfWork
from captcha_server.challenges.sites import add_site
from captcha_server.db import open_database
from captcha_server.settings import Settings, read_settings
from captcha_server.web.server import Gunicorn

HOUR, GRID_HASHES, GUESS = 3600, 32, 1 / 400


@dataclass(frozen=True)
class Bot:
    name: str
    accuracy: float | None
    """Its chance on one grid. None takes the route without pictures."""
    many_addresses: bool
    pause: float = 0
    patient: bool = False
    """It backs off whenever the site steps up, which makes tokens cheapest."""


BOTS = [
    Bot("one address, guessing", GUESS, False),
    Bot("one address, guessing patiently", GUESS, False, patient=True),
    Bot("one address, without pictures", None, False, pause=10),
    Bot("many addresses, guessing", GUESS, True, pause=2),
    Bot("many addresses, guessing patiently", GUESS, True, patient=True),
    Bot("many addresses, 20% solver, patiently", 0.2, True, patient=True),
    Bot("many addresses, without pictures", None, True),
]


@dataclass
class Tally:
    grids: int = 0
    tokens: int = 0
    expected_tokens: float = 0
    grid_hashes: int = 0
    proofs: int = 0


def serve_fast(settings: Settings, listener: socket.socket, speed: float) -> None:
    real, start = time.time, time.time()
    time.time = lambda: start + speed * (real() - start)
    Gunicorn(settings, listener.fileno(), workers=2).run()


def attack(bot: Bot, client: Client, settings: Settings, speed: float) -> Tally:
    tally, luck, end = Tally(), random.Random(bot.name), time.monotonic() + HOUR / speed

    def wait(seconds: float) -> None:
        client.disconnect()
        time.sleep(seconds / speed)

    def buy(path: str, **fields: object) -> dict:
        task = client.post("/widget/puzzle")["task"]
        reply = client.post(path, **solved(task), **fields)
        tally.grid_hashes += hashes_of(task) * ("error" not in reply)
        return reply

    def prove() -> None:
        if "error" in (task := buy("/widget/proof")):
            return wait(20)
        work = solved(task)
        wait(settings.proof_seconds)
        passed = "token" in client.post("/widget/proof-answer", **work)
        tally.proofs += 1
        tally.tokens += passed
        tally.expected_tokens += passed
        return None

    def play(accuracy: float) -> None:
        reply, chance = {"history": "", "unfinished": True}, 1.0
        while reply.get("unfinished"):
            if "error" in (grid := buy("/widget/challenge", history=reply["history"])):
                return
            selected = client.right_places(grid) if luck.random() < accuracy else []
            reply = client.post("/widget/answer", challenge=grid["id"], selected=selected)
            tally.grids, chance = tally.grids + 1, chance * accuracy
        tally.tokens += "token" in reply
        tally.expected_tokens += chance

    client.address = str(ipaddress.IPv4Address(luck.getrandbits(32)))
    while time.monotonic() < end:
        if bot.many_addresses:
            client.address = str(ipaddress.IPv4Address(luck.getrandbits(32)))
        if bot.patient and hashes_of(client.post("/widget/puzzle")["task"]) > 1.3 * GRID_HASHES:
            wait(30)
            continue
        play(bot.accuracy) if bot.accuracy else prove()
        if bot.pause:
            wait(bot.pause)
    return tally


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--speed", type=float, default=20)
    parser.add_argument("--difficulty", choices=DIFFICULTIES, default="normal")
    arguments = parser.parse_args()
    real = read_settings()
    # A puzzle's hash is one 64-byte block, so bulk speed is what a tuned solver reaches.
    blocks = bytes(64 * 10**6)
    sha256_seconds = min(timeit.repeat(lambda: hashlib.sha256(blocks), number=1, repeat=5)) / 10**6
    argon2_seconds = min(
        timeit.repeat(lambda: ProofOfWork("", "argon2id", "s" * 20, 0).accepts(0), number=1, repeat=20)
    )
    proof_seconds = argon2_seconds * real.proof_hashes * DIFFICULTIES[arguments.difficulty].proof_work
    print(f"SHA-256: {1e-6 / sha256_seconds:.0f} million a second. Argon2id: {1000 * argon2_seconds:.1f} ms")

    settings = replace(real, grid_hashes=GRID_HASHES, proof_hashes=1, trusted_proxies=1)
    engine = open_database(settings)
    labels, listener = tile_labels(engine), socket.create_server(("127.0.0.1", 0))
    sites = [add_site(engine, ["localhost"], difficulty=arguments.difficulty)[0] for _ in BOTS]
    clients = [Client(listener.getsockname()[1], site.sitekey, labels) for site in sites]
    engine.dispose()
    server = multiprocessing.get_context("fork").Process(
        target=serve_fast, args=(settings, listener, arguments.speed)
    )
    server.start()
    try:
        with ThreadPoolExecutor(len(BOTS)) as threads:
            tallies = list(
                threads.map(lambda *given: attack(*given, settings, arguments.speed), BOTS, clients)
            )
    finally:
        server.terminate()
    for bot, tally in zip(BOTS, tallies, strict=True):
        seconds = (
            tally.grid_hashes * real.grid_hashes / GRID_HASHES * sha256_seconds + tally.proofs * proof_seconds
        )
        hours = 1000 / tally.expected_tokens
        print(
            f"{bot.name:38} {tally.grids:5} grids {tally.tokens:4} tokens ({1000 / hours:.3g} expected). "
            f"1,000 take {hours:.3g} hours and {hours * seconds / HOUR:.3g} core hours"
        )


if __name__ == "__main__":
    main()
