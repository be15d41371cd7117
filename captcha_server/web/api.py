"""What the JSON routes share: reading a body, writing a reply, and turning every failure into a refusal."""

import logging
import time
from collections.abc import Callable

import msgspec
from flask import Blueprint, Response, g, request
from sqlalchemy import exc
from werkzeug.exceptions import BadRequest, HTTPException

from captcha_server.challenges.refusals import Reason, RefusedError
from captcha_server.errors import cause_of
from captcha_server.web.install import install

DATABASE_FAILURES = (exc.OperationalError, exc.InterfaceError, exc.TimeoutError)

log = logging.getLogger(__name__)


def json_body[Body](shape: type[Body]) -> Body:
    try:
        return msgspec.json.decode(request.get_data(), type=shape)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise BadRequest(str(error)) from error


def json_reply(body: object, status: int = 200) -> Response:
    """Any bytes in the body are sent as base64."""
    return Response(msgspec.json.encode(body), status, content_type="application/json")


def api_blueprint(name: str, refuse: Callable[[Reason, Exception], Response]) -> Blueprint:
    """A blueprint whose replies are counted for the metrics, and whose failures `refuse` puts into words."""
    blueprint = Blueprint(name, __name__)

    @blueprint.url_value_preprocessor
    def note_the_time(*_: object) -> None:
        g.started, g.outcome = time.perf_counter(), "ok"

    @blueprint.errorhandler(Exception)
    def explain(error: Exception) -> Response:
        refusal = _as_refusal(error)
        g.outcome, reply = refusal.reason, refuse(refusal.reason, error)
        reply.retry_after = refusal.retry_after
        return reply

    @blueprint.after_request
    def count_reply(reply: Response) -> Response:
        view = str(request.endpoint).partition(".")[2].replace("_", "-")
        install.flow.counters.count_reply(view, g.outcome, time.perf_counter() - g.started)
        return reply

    return blueprint


def _as_refusal(error: Exception) -> RefusedError:
    if isinstance(error, RefusedError):
        return error
    if isinstance(error, HTTPException):
        return RefusedError(Reason.BAD_REQUEST)
    if isinstance(error, DATABASE_FAILURES):
        log.error("The database is unavailable: %s", cause_of(error))
        return RefusedError(Reason.DATABASE_UNAVAILABLE, retry_after=5)
    log.error("%s failed.", request.endpoint, exc_info=error)
    return RefusedError(Reason.INTERNAL_ERROR)
