"""A load generator light enough to share the server's cores. A flow is a generator of requests."""

import selectors
import socket
import time
from collections.abc import Callable, Generator
from statistics import quantiles
from typing import NamedTuple

Flow = Generator[bytes, bytes]
"""It yields a request, and is sent the reply's body."""


class Outcome(NamedTuple):
    flows: int
    seconds: float
    p99_ms: float
    slowest_ms: float


def request(method: str, path: str, body: bytes = b"", **headers: str) -> bytes:
    lines = "".join(f"{name.replace('_', '-')}: {value}\r\n" for name, value in headers.items())
    return (
        f"{method} {path} HTTP/1.1\r\nHost: localhost\r\n{lines}Content-Length: {len(body)}\r\n\r\n".encode()
        + body
    )


class _Visitor:
    """One flow, on a connection of its own."""

    def __init__(self, port: int, flow: Flow, due: float) -> None:
        self.socket, self.due = socket.socket(), due
        self._flow, self._received = flow, b""
        self.socket.connect(("127.0.0.1", port))
        self.socket.sendall(next(flow))

    def read(self) -> bool:
        """True once the flow is over."""
        chunk = self.socket.recv(2**17)
        assert chunk, "the server hung up"
        self._received += chunk
        head, ended, body = self._received.partition(b"\r\n\r\n")
        if not ended or len(body) < int(head.lower().partition(b"content-length: ")[2].partition(b"\r")[0]):
            return False
        assert head[9:12] == b"200", (head[:40], self._received[-200:])
        try:
            self._received = b""
            self.socket.sendall(self._flow.send(body))
        except StopIteration:
            return True
        return False


def drive(
    port: int, flow: Callable[[], Flow], seconds: float, clients: int = 16, rate: float | None = None
) -> Outcome:
    """As fast as the server goes or, at a fixed `rate`, timing each flow from when it was due."""
    durations, begun, selector, start = [], 0, selectors.DefaultSelector(), time.perf_counter()
    while (now := time.perf_counter()) < start + seconds or begun > len(durations):
        due = start + begun / rate if rate else now
        if due <= now < start + seconds and begun - len(durations) < clients:
            visitor, begun = _Visitor(port, flow(), due), begun + 1
            selector.register(visitor.socket, selectors.EVENT_READ, visitor)
            continue
        for key, _ in selector.select(0.001):
            if key.data.read():
                durations.append(time.perf_counter() - key.data.due)
                selector.unregister(key.fileobj)
                key.data.socket.close()
    p99 = quantiles(durations, n=100, method="inclusive")[-1]
    return Outcome(len(durations), now - start, 1000 * p99, 1000 * max(durations))
