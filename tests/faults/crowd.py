"""Visitors who keep passing challenges whatever the server does, and keep account of every token."""

import base64
import http.client
import io
import ipaddress
import random
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import lru_cache

import msgspec
from PIL import Image, ImageStat

from tests.support.servers import eventually
from tests.support.visits import Visit

TINTS = ("red", "blue")
_LOST = (OSError, http.client.HTTPException)


class InterruptedFlowError(Exception):
    pass


@lru_cache(4096)
def tint_of(tile):
    red, _, blue = ImageStat.Stat(Image.open(io.BytesIO(base64.b64decode(tile)))).mean
    return "red" if red > blue else "blue"


class Visitor(Visit):
    """Each request goes to any one of the nodes."""

    def __init__(self, urls, keys):
        super().__init__(None, self._post, *keys, origin="http://localhost")
        self._nodes = [http.client.HTTPConnection(url.removeprefix("http://"), timeout=40) for url in urls]

    def move(self):
        self.address = str(ipaddress.IPv4Address(random.getrandbits(32)))

    def right(self, grid):
        return [place for place, tile in enumerate(grid["tiles"]) if tint_of(tile) == grid["category"]]

    def _post(self, path, body, address):
        node, headers = (
            random.choice(self._nodes),
            {"Content-Type": "application/json", "X-Forwarded-For": address},
        )
        try:
            node.request("POST", path, msgspec.json.encode(body), headers)
            reply = msgspec.json.decode(node.getresponse().read())
        except _LOST as error:
            node.close()
            raise InterruptedFlowError("connection lost") from error
        if "error" in reply or reply.get("error-codes") == ["internal-error"]:
            raise InterruptedFlowError(reply.get("error", "internal-error"))
        return reply


class Crowd:
    def __init__(self, urls, keys):
        self.urls, self.keys = urls, keys
        self.verified, self.kept_back, self.interruptions = [], [], Counter()
        self.leaving = threading.Event()

    def passes_again(self, flows=50, seconds=60):
        goal = len(self.verified) + flows
        eventually(lambda: len(self.verified) >= goal, seconds)

    def visit(self):
        visitor = Visitor(self.urls, self.keys)
        while not self.leaving.is_set():
            visitor.move()
            try:
                self._flow(visitor, random.random())
            except InterruptedFlowError as error:
                self.interruptions[str(error)] += 1
                time.sleep(0.05)

    def _flow(self, visitor, luck):
        if luck < 0.05:
            assert "token" not in visitor.answer(visitor.grid(), rightly=False)
            return
        token = visitor.token(protocol="turnstile")  # These live five minutes.
        if luck < 0.1:
            self.kept_back.append(token)
            return
        assert not visitor.verify(token[:-8] + token[:8])["success"]
        assert visitor.verify(token)["success"]
        self.verified.append(token)
        assert not visitor.verify(token)["success"]

    def settle_accounts(self):
        """Every verification that was acknowledged still stands, and every token that was granted works."""
        visitor = Visitor(self.urls, self.keys)
        assert all(
            visitor.verify(token)["error-codes"] == ["already-seen-response"] for token in self.verified
        )
        assert all(visitor.verify(token)["success"] for token in self.kept_back)
        print(f"{len(self.verified)} verified, {len(self.kept_back)} kept back; {dict(self.interruptions)}")


@contextmanager
def crowd_at(urls, keys, size=4):
    crowd = Crowd(urls, keys)
    with ThreadPoolExecutor(size) as threads:
        visits = [threads.submit(crowd.visit) for _ in range(size)]
        try:
            crowd.passes_again()
            yield crowd
            crowd.passes_again()
        finally:
            crowd.leaving.set()
            for visit in visits:
                visit.result()
    crowd.settle_accounts()
