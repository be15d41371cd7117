"""Where a site's server checks a token. Refusals are HTTP 200 too, since clients raise on anything else."""

from datetime import UTC, datetime

import msgspec
from flask import Blueprint, Response, jsonify, request
from werkzeug.exceptions import BadRequest, RequestEntityTooLarge

from captcha_server.challenges.gate import Gate
from captcha_server.challenges.refusals import Reason, RefusedError
from captcha_server.web.bodies import json_body


class Verification(msgspec.Struct):
    secret: str | None = None
    response: str | None = None
    sitekey: str | None = None


def create_blueprint(gate: Gate) -> Blueprint:
    blueprint = Blueprint("siteverify", __name__)

    @blueprint.route("/siteverify", methods=["GET", "POST"])
    def siteverify() -> Response:
        try:
            asked = json_body(Verification) if request.is_json and request.data else _from_fields()
            ticket = gate.verify(asked.secret or "", asked.response or "", asked.sitekey or "")
        except (BadRequest, RequestEntityTooLarge):
            return _refusal(Reason.BAD_REQUEST)
        except RefusedError as error:
            return _refusal(error.reason)
        issued = datetime.fromtimestamp(ticket.issued_at, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        return jsonify(
            {"success": True, "challenge_ts": issued, "hostname": ticket.hostname, "error-codes": []}
        )

    return blueprint


def _from_fields() -> Verification:
    return msgspec.convert(request.values.to_dict(), Verification)


def _refusal(reason: Reason) -> Response:
    return jsonify({"success": False, "error-codes": [reason]})
