"""Where a site's server checks a token. Refusals are HTTP 200 too, since clients raise on anything else."""

import time
import uuid
from typing import Any

import msgspec
from flask import Response, request
from werkzeug.exceptions import BadRequest

from captcha_server.challenges.refusals import LowScoreError, Reason, RefusedError
from captcha_server.challenges.tickets import Token
from captcha_server.web.api import api_blueprint, json_body, json_reply
from captcha_server.web.install import install
from captcha_server.web.protocols import HCAPTCHA, PROTOCOLS, RECAPTCHA, TURNSTILE, Protocol

_BY_PATH = {protocol.verify: protocol for protocol in PROTOCOLS.values()}


class Verification(msgspec.Struct):
    secret: str | None = None
    response: str | None = None
    sitekey: Any = None
    idempotency_key: Any = None
    """These two belong to one protocol each. The others ignore them, whatever they hold."""


def success_reply(token: Token, protocol: Protocol) -> dict[str, object]:
    issued = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(token.issued_at))
    reply = {"success": True, "challenge_ts": issued, "hostname": token.hostname, "route": token.route}
    extras = {"action": token.action, "cdata": token.cdata} if protocol is TURNSTILE else {}
    return reply | extras | _scored(protocol, token.score, token.action) | {"error-codes": []}


def refusal_reply(reason: Reason, protocol: Protocol) -> dict[str, object]:
    reason = Reason.INTERNAL_ERROR if reason is Reason.DATABASE_UNAVAILABLE else reason
    return {"success": False, "error-codes": [protocol.codes.get(reason, reason)]}


def _scored(protocol: Protocol, score: float | None, action: str) -> dict[str, object]:
    """reCAPTCHA v3's fields. To hCaptcha's clients a high score means a bot, so they get none."""
    if score is None or protocol is not RECAPTCHA:
        return {}
    return {"score": score, "action": action} if action else {"score": score}


def _protocol() -> Protocol:
    return _BY_PATH[str(request.url_rule)]


def _refuse(reason: Reason, error: Exception) -> Response:
    scored = _scored(_protocol(), error.score, error.action) if isinstance(error, LowScoreError) else {}
    return json_reply(refusal_reply(reason, _protocol()) | scored)


blueprint = api_blueprint("siteverify", _refuse)


def siteverify() -> Response:
    protocol = _protocol()
    if request.is_json and request.data:
        asked = json_body(Verification)
    else:
        asked = msgspec.convert(request.form.to_dict() | request.args.to_dict(), Verification)
    if install.settings.test_keys and asked.secret == protocol.test_secret:
        return json_reply(success_reply(_test_token(protocol, asked.response), protocol))
    sitekey = str(asked.sitekey or "") if protocol is HCAPTCHA else ""
    retry_key = _uuid(asked.idempotency_key) if protocol is TURNSTILE and asked.idempotency_key else None
    token = install.flow.verify(asked.secret or "", asked.response or "", sitekey, retry_key)
    return json_reply(success_reply(token, protocol))


for _path in _BY_PATH:
    blueprint.add_url_rule(_path, view_func=siteverify, methods=["GET", "POST"], strict_slashes=False)


def _uuid(text: object) -> str:
    try:
        return str(uuid.UUID(str(text)))
    except ValueError as error:
        raise BadRequest from error


def _test_token(protocol: Protocol, response: str | None) -> Token:
    if not response:
        raise RefusedError(Reason.MISSING_TOKEN)
    if protocol is not RECAPTCHA and response != protocol.test_token:
        raise RefusedError(Reason.NOT_THE_TEST_TOKEN)
    return Token(sitekey="", hostname="localhost", expires_at=0, route="test")
