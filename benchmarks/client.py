"""A program that uses the widget's API over HTTP, and can look up the answers."""

import base64
import http.client
import json
from itertools import count, islice
from typing import Any

from sqlalchemy import Engine, select

from captcha_server.challenges.proof_of_work import SOLUTIONS, ProofOfWork
from captcha_server.db.schema import categories, sources, tile_pictures, tiles


def tile_labels(engine: Engine) -> dict[str, str]:
    joined = (
        tile_pictures.join(tiles).join(sources).join(categories, categories.c.id == sources.c.category_id)
    )
    with engine.connect() as connection:
        rows = connection.execute(select(tile_pictures.c.jpeg, categories.c.name).select_from(joined))
        return {base64.b64encode(jpeg).decode(): name for jpeg, name in rows}


def hashes_of(task: dict[str, Any]) -> int:
    return round(2**32 * SOLUTIONS / task["threshold"])


def solved(task: dict[str, Any]) -> dict[str, Any]:
    return {
        "puzzle": task["id"],
        "solution": list(islice(filter(ProofOfWork(**task).accepts, count()), SOLUTIONS)),
    }


class Client:
    """The server must trust one proxy, so that `address` is believed."""

    def __init__(self, port: int, sitekey: str, labels: dict[str, str]) -> None:
        self.address = "10.0.0.1"
        self._connection, self._labels = http.client.HTTPConnection("127.0.0.1", port), labels
        self._asking = {"sitekey": sitekey, "origin": "http://localhost"}

    def post(self, path: str, **fields: object) -> Any:
        headers = {"Content-Type": "application/json", "X-Forwarded-For": self.address}
        self._connection.request("POST", path, json.dumps(self._asking | fields).encode(), headers)
        return json.load(self._connection.getresponse())

    def disconnect(self) -> None:
        self._connection.close()

    def right_places(self, grid: dict[str, Any]) -> list[int]:
        return [place for place, tile in enumerate(grid["tiles"]) if self._labels[tile] == grid["category"]]
