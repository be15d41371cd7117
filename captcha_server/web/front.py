"""An event loop in front of the Flask application, so that a slow client holds a socket and no thread.

On SQLite the API's requests run on the loop itself. They wait for no network, and threads would spend more
time passing the interpreter's lock around than working.
"""

import asyncio
import io
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import Any
from wsgiref.types import WSGIApplication

from a2wsgi.wsgi import WSGIMiddleware, build_environ
from werkzeug.wsgi import ClosingIterator

from captcha_server.settings import Settings, read_settings
from captcha_server.web.admin.app import MAX_FORM_BYTES
from captcha_server.web.app import create_app

_SECONDS_TO_SEND = 10

Reply = tuple[int, list[tuple[bytes, bytes]], bytes]


class Front:
    """An ASGI application."""

    def __init__(self, app: WSGIApplication, is_quick: Callable[[str], bool]) -> None:
        self._app, self._is_quick = app, is_quick
        self._threads = ThreadPoolExecutor(8)
        self._streaming: Any = WSGIMiddleware(self._call, workers=4)

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        if scope["type"] != "http" or _can_be_large(scope["method"], scope["path"]):
            # If its client leaves, the thread must still be read to its end, or it would never be free again.
            await asyncio.shield(self._streaming(scope, receive, partial(_offer, send)))
            return
        environ: Any = build_environ(scope, body := io.BytesIO())  # type: ignore[arg-type]
        if int(environ.get("CONTENT_LENGTH") or 0) <= MAX_FORM_BYTES and not await _arrives(body, receive):
            reply: Reply = 408, [(b"content-length", b"0"), (b"connection", b"close")], b""
        elif self._is_quick(scope["path"]):
            reply = self._reply(environ)
        else:
            reply = await asyncio.get_running_loop().run_in_executor(self._threads, self._reply, environ)
        await send({"type": "http.response.start", "status": reply[0], "headers": reply[1]})
        await send({"type": "http.response.body", "body": reply[2]})

    def _reply(self, environ: Any) -> Reply:
        started: list[Any] = []
        chunks = ClosingIterator(self._call(environ, lambda *given: started.extend(given)))
        try:
            body = b"".join(chunks)
        finally:
            chunks.close()
        headers = [(name.lower().encode(), value.encode("latin-1")) for name, value in started[1]]
        return int(started[0][:3]), headers, body

    def _call(self, environ: Any, start_response: Any) -> Iterable[bytes]:
        if "CONTENT_LENGTH" not in environ:
            environ["wsgi.input_terminated"] = True  # So that a chunked body is read.
        return self._app(environ, start_response)


def _can_be_large(method: str, path: str) -> bool:
    """The dashboard's uploads and exports. It reads no stranger's upload."""
    return path.startswith("/admin/" if method == "GET" else "/admin/corpus/")


async def _offer(send: Any, message: object) -> None:
    with suppress(OSError):
        await send(message)


async def _arrives(body: io.BytesIO, receive: Any) -> bool:
    with suppress(TimeoutError):
        async with asyncio.timeout(_SECONDS_TO_SEND) as deadline:
            # Python 3.11's `wait_for`, inside `receive`, swallows a cancellation that coincides with data.
            while not deadline.expired() and (message := await receive())["type"] == "http.request":
                body.write(message.get("body", b""))
                if not message.get("more_body") or body.tell() > MAX_FORM_BYTES:
                    body.seek(0)
                    return True
    return False


def create_front(settings: Settings | None = None) -> Front:
    app = create_app(settings or read_settings())
    return Front(app, app.extensions["quick_paths"].__contains__)
