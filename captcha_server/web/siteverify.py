"""Where a site's server checks a token. Refusals are HTTP 200 too, since clients raise on anything else."""

import time
import uuid
from functools import partial
from typing import Any

import msgspec
from werkzeug import Request
from werkzeug.exceptions import BadRequest

from captcha_server.challenges.refusals import Reason, RefusedError
from captcha_server.challenges.tickets import Token
from captcha_server.challenges.tokens import Tokens
from captcha_server.web.api import Endpoint, Refusal
from captcha_server.web.bodies import json_body
from captcha_server.web.protocols import HCAPTCHA, PROTOCOLS, RECAPTCHA, TURNSTILE, Protocol


class Verification(msgspec.Struct):
    secret: str | None = None
    response: str | None = None
    sitekey: Any = None
    idempotency_key: Any = None
    """These two belong to one protocol each. The others ignore them, whatever they hold."""


def create_endpoints(tokens: Tokens, test_keys: bool) -> dict[str, Endpoint]:
    def verified(protocol: Protocol, request: Request) -> Token:
        if request.is_json and request.data:
            asked = json_body(request, Verification)
        else:
            asked = msgspec.convert(request.form.to_dict() | request.args.to_dict(), Verification)
        if test_keys and asked.secret == protocol.test_secret:
            return _test_pass(protocol, asked.response)
        sitekey = str(asked.sitekey or "") if protocol is HCAPTCHA else ""
        retry_key = _uuid(asked.idempotency_key) if protocol is TURNSTILE and asked.idempotency_key else None
        return tokens.verify(asked.secret or "", asked.response or "", sitekey, retry_key)

    def siteverify(protocol: Protocol, request: Request) -> object:
        token = verified(protocol, request)
        issued = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(token.issued_at))
        reply = {"success": True, "challenge_ts": issued, "hostname": token.hostname, "route": token.route}
        extras = {"action": token.action, "cdata": token.cdata} if protocol is TURNSTILE else {}
        return reply | extras | {"error-codes": []}

    return {
        p.verify: Endpoint("siteverify", partial(siteverify, p), partial(_refuse, p), ("GET", "POST"))
        for p in PROTOCOLS.values()
    }


def _uuid(text: object) -> str:
    try:
        return str(uuid.UUID(str(text)))
    except ValueError as error:
        raise BadRequest from error


def _test_pass(protocol: Protocol, response: str | None) -> Token:
    if not response:
        raise RefusedError(Reason.MISSING_TOKEN)
    if protocol is not RECAPTCHA and response != protocol.test_token:
        raise RefusedError(Reason.NOT_THE_TEST_TOKEN)
    return Token(sitekey="", hostname="localhost", expires_at=0, route="test")


def _refuse(protocol: Protocol, refusal: Refusal) -> tuple[int, object]:
    reason = Reason.INTERNAL_ERROR if refusal.reason is Reason.DATABASE_UNAVAILABLE else refusal.reason
    return 200, {"success": False, "error-codes": [protocol.codes.get(reason, reason)]}
