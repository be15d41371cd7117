"""Time whole flows (challenge, answer, verification) against `serve`, on the pool in CAPTCHA_DATA_DIR.

usage: python -m benchmarks.serving [--seconds 10] [--clients 4]

It counts showings like any visitor, so give it a copy of a data folder.
"""

import argparse
import base64
import http.client
import json
import statistics
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import psutil
from sqlalchemy import select

from captcha_server.challenges.sites import add_site
from captcha_server.db import open_database
from captcha_server.db.schema import categories, sources, tile_pictures, tiles
from captcha_server.settings import read_settings


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=10)
    parser.add_argument("--clients", type=int, default=4)
    arguments = parser.parse_args()
    engine = open_database(read_settings())
    site, secret = add_site(engine, ["localhost"])
    asking = {"sitekey": site.sitekey, "origin": "http://localhost"}
    joined = (
        tile_pictures.join(tiles).join(sources).join(categories, categories.c.id == sources.c.category_id)
    )
    with engine.connect() as connection:
        rows = connection.execute(select(tile_pictures.c.jpeg, categories.c.name).select_from(joined))
        labels = {base64.b64encode(jpeg).decode(): name for jpeg, name in rows}

    def flows(port: int, seconds: float) -> list[float]:
        client = http.client.HTTPConnection("127.0.0.1", port)

        def post(path: str, body: object) -> Any:
            client.request("POST", path, json.dumps(body).encode(), {"Content-Type": "application/json"})
            return json.load(client.getresponse())

        durations, deadline = [], time.perf_counter() + seconds
        while (started := time.perf_counter()) < deadline:
            grid = post("/widget/challenge", asking)
            selected = [place for place, tile in enumerate(grid["tiles"]) if labels[tile] == grid["category"]]
            passed = post("/widget/answer", asking | {"challenge": grid["id"], "selected": selected})
            assert post("/siteverify", {"secret": secret, "response": passed["token"]})["success"]
            durations.append(time.perf_counter() - started)
        return durations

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
