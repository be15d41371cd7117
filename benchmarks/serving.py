"""Time whole flows (puzzle, grid, answer, verification) against `serve`, on the pool in CAPTCHA_DATA_DIR.

usage: python -m benchmarks.serving [--seconds 10] [--clients 4]

It counts showings like any visitor, so give it a copy of a data folder.
"""

import argparse
import ipaddress
import os
import random
import statistics
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import psutil

from benchmarks.client import Client, solved, tile_labels
from captcha_server.challenges.sites import add_site
from captcha_server.db import open_database
from captcha_server.settings import read_settings


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=10)
    parser.add_argument("--clients", type=int, default=4)
    arguments = parser.parse_args()
    engine = open_database(read_settings())
    site, secret = add_site(engine, ["localhost"])
    labels = tile_labels(engine)

    def flows(port: int, seconds: float) -> list[float]:
        client = Client(port, site.sitekey, labels)
        durations, deadline = [], time.perf_counter() + seconds
        while (started := time.perf_counter()) < deadline:
            client.address = str(ipaddress.IPv4Address(random.getrandbits(32)))
            grid = client.post("/widget/challenge", **solved(client.post("/widget/puzzle")["task"]))
            passed = client.post("/widget/answer", challenge=grid["id"], selected=client.right_places(grid))
            assert client.post("/siteverify", secret=secret, response=passed["token"])["success"]
            durations.append(time.perf_counter() - started)
        return durations

    # Limits are on. Each flow is a new visitor, whose proof of work is next to nothing.
    os.environ.update(CAPTCHA_GRID_HASHES="1", CAPTCHA_TRUSTED_PROXIES="1")
    command = [sys.executable, "-m", "captcha_server", "serve", "--port", "0", "--no-generator"]
    with (
        subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server,
        ThreadPoolExecutor(64) as threads,
    ):
        try:
            port = int(server.stdout.readline().rpartition(":")[2].partition("/")[0])
            for seconds in (3, arguments.seconds):  # The first round warms the workers.
                runs = [threads.submit(flows, port, seconds) for _ in range(arguments.clients)]
                durations = [duration for run in runs for duration in run.result()]
            memory = max(
                child.memory_info().rss for child in psutil.Process(server.pid).children(recursive=True)
            )
        finally:
            server.terminate()
    print(f"{len(labels)} tiles: {len(durations) / arguments.seconds:.0f} flows a second")
    p99 = statistics.quantiles(durations, n=100)[-1]
    print(f"p99 {1000 * p99:.0f} ms; largest worker {memory / 1e6:.0f} MB")


if __name__ == "__main__":
    main()
