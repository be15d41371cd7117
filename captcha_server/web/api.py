"""The requests that every visitor makes, answered ahead of Flask, whose contexts cost more than they do."""

import logging
import time
from collections.abc import Callable, Iterable, Mapping
from http import HTTPStatus
from typing import NamedTuple
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

import msgspec
from sqlalchemy import exc
from werkzeug import Request
from werkzeug.exceptions import HTTPException, MethodNotAllowed

from captcha_server.challenges.ledger import Ledger
from captcha_server.challenges.refusals import Reason, RefusedError
from captcha_server.errors import cause_of

MAX_BODY_BYTES = 16 * 1024
DATABASE_FAILURES = (exc.OperationalError, exc.InterfaceError, exc.TimeoutError)

_HEADERS = [
    ("Content-Type", "application/json"),
    ("Cache-Control", "no-store"),
    ("X-Content-Type-Options", "nosniff"),
]
_STATUS_LINES = {status.value: f"{status.value} {status.phrase}" for status in HTTPStatus}

log = logging.getLogger(__name__)


class Refusal(NamedTuple):
    reason: Reason
    retry_after: int | None = None
    malformed: HTTPException | None = None


class Endpoint(NamedTuple):
    name: str
    answer: Callable[[Request], object]
    """Returns the body, which is sent as JSON with any bytes in base64."""
    refuse: Callable[[Refusal], tuple[int, object]]
    """Returns the status and the body."""
    methods: tuple[str, ...] = ("POST",)


class _SmallRequest(Request):
    max_content_length = MAX_BODY_BYTES


class Api:
    """WSGI middleware. No failure gets past it, and none is taken for a pass."""

    def __init__(self, endpoints: Mapping[str, Endpoint], ledger: Ledger, rest: WSGIApplication) -> None:
        self._endpoints, self._ledger, self._rest = endpoints, ledger, rest

    def __call__(self, environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        if not (endpoint := self._endpoints.get(environ.get("PATH_INFO", "").removesuffix("/"))):
            return self._rest(environ, start_response)
        if environ["REQUEST_METHOD"] not in endpoint.methods:
            return MethodNotAllowed(endpoint.methods)(environ, start_response)
        started, headers = time.perf_counter(), [*_HEADERS]
        status, outcome, body = 200, "ok", _answer(endpoint, _SmallRequest(environ, populate_request=False))
        if isinstance(body, Refusal):
            headers += [("Retry-After", str(body.retry_after))] if body.retry_after else []
            outcome, (status, body) = body.reason, endpoint.refuse(body)
        data = msgspec.json.encode(body)
        self._ledger.record_reply(endpoint.name, outcome, time.perf_counter() - started)
        start_response(_STATUS_LINES[status], [*headers, ("Content-Length", str(len(data)))])
        return [data]


def _answer(endpoint: Endpoint, request: Request) -> object:
    try:
        return endpoint.answer(request)
    except RefusedError as error:
        return Refusal(error.reason, error.retry_after)
    except HTTPException as error:
        return Refusal(Reason.BAD_REQUEST, malformed=error)
    except DATABASE_FAILURES as error:
        log.error("The database is unavailable: %s", cause_of(error))
        return Refusal(Reason.DATABASE_UNAVAILABLE, retry_after=5)
    except Exception:
        log.exception("The %s endpoint failed.", endpoint.name)
        return Refusal(Reason.INTERNAL_ERROR)
