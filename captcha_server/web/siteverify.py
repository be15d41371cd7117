"""Where a site's server checks a token. Refusals are HTTP 200 too, since clients raise on anything else."""

import uuid
from datetime import UTC, datetime
from functools import partial
from typing import Any

import msgspec
from flask import Blueprint, Response, current_app, jsonify, request
from sqlalchemy.exc import OperationalError
from werkzeug.exceptions import BadRequest, RequestEntityTooLarge

from captcha_server.challenges.refusals import Reason, RefusedError
from captcha_server.challenges.tickets import Token
from captcha_server.challenges.tokens import Tokens
from captcha_server.web.bodies import json_body
from captcha_server.web.protocols import HCAPTCHA, PROTOCOLS, RECAPTCHA, TURNSTILE, Protocol


class Verification(msgspec.Struct):
    secret: str | None = None
    response: str | None = None
    sitekey: Any = None
    idempotency_key: Any = None
    """These two belong to one protocol each. The others ignore them, whatever they hold."""


def create_blueprint(tokens: Tokens, test_keys: bool) -> Blueprint:
    blueprint = Blueprint("siteverify", __name__)

    def verified(protocol: Protocol) -> Token:
        asked = json_body(Verification) if request.is_json and request.data else _from_fields()
        if test_keys and asked.secret == protocol.test_secret:
            return _test_pass(protocol, asked.response)
        sitekey = str(asked.sitekey or "") if protocol is HCAPTCHA else ""
        retry_key = _uuid(asked.idempotency_key) if protocol is TURNSTILE and asked.idempotency_key else None
        return tokens.verify(asked.secret or "", asked.response or "", sitekey, retry_key)

    def siteverify(protocol: Protocol) -> Response:
        try:
            token = verified(protocol)
        except (BadRequest, RequestEntityTooLarge):
            return _refusal(Reason.BAD_REQUEST)
        except RefusedError as error:
            return _refusal(protocol.codes.get(error.reason, error.reason))
        except OperationalError as error:
            current_app.logger.error("The database is unavailable: %s", error.orig)
            return _refusal("internal-error")
        issued = datetime.fromtimestamp(token.issued_at, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        reply = {"success": True, "challenge_ts": issued, "hostname": token.hostname, "route": token.route}
        extras = {"action": token.action, "cdata": token.cdata} if protocol is TURNSTILE else {}
        return jsonify(reply | extras | {"error-codes": []})

    for name, protocol in PROTOCOLS.items():
        view = partial(siteverify, protocol)
        blueprint.add_url_rule(protocol.verify, name, view, methods=["GET", "POST"], strict_slashes=False)
    return blueprint


def _from_fields() -> Verification:
    return msgspec.convert(request.values.to_dict(), Verification)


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


def _refusal(code: str) -> Response:
    return jsonify({"success": False, "error-codes": [code]})
