"""The widget's script and frame, and the private API between the frame and the server."""

from typing import Annotated

import msgspec
from flask import Blueprint, Response, current_app
from msgspec import Meta
from werkzeug.exceptions import BadRequest, HTTPException

from captcha_server.balance import GRID_SIZE
from captcha_server.challenges.gate import Gate
from captcha_server.challenges.refusals import Reason, RefusedError
from captcha_server.challenges.sites import parse_hostname
from captcha_server.web.bodies import json_body

_STATUS = {
    Reason.INVALID_SITEKEY: 403,
    Reason.HOSTNAME_NOT_ALLOWED: 403,
    Reason.ALREADY_ANSWERED: 409,
    Reason.EXPIRED_CHALLENGE: 410,
    Reason.POOL_EMPTY: 503,
}


class ChallengeRequest(msgspec.Struct):
    sitekey: str
    origin: Annotated[str, Meta(max_length=300)]
    """The host page's. The frame hands the token to that origin alone, so a page gains nothing by lying."""

    @property
    def hostname(self) -> str:
        try:
            return parse_hostname(self.origin)
        except ValueError as error:
            raise BadRequest("The origin has no valid hostname") from error


class AnswerRequest(ChallengeRequest):
    challenge: str
    selected: Annotated[list[Annotated[int, Meta(ge=0, lt=GRID_SIZE)]], Meta(max_length=GRID_SIZE)]


def create_blueprint(gate: Gate) -> Blueprint:
    blueprint = Blueprint("widget", __name__)

    @blueprint.get("/1/api.js")
    def script() -> Response:
        response = current_app.send_static_file("api.js")
        response.access_control_allow_origin = "*"
        return response

    @blueprint.get("/widget/frame")
    def frame() -> Response:
        return current_app.send_static_file("frame.html")

    @blueprint.post("/widget/challenge")
    def challenge() -> Response:
        body = json_body(ChallengeRequest)
        return _reply(gate.issue(body.sitekey, body.hostname))

    @blueprint.post("/widget/answer")
    def answer() -> Response:
        body = json_body(AnswerRequest)
        passed = gate.answer(body.sitekey, body.hostname, body.challenge, body.selected)
        return _reply(passed or {"token": None})

    @blueprint.errorhandler(RefusedError)
    def refuse(error: RefusedError) -> Response:
        response = _reply({"error": error.reason}, _STATUS.get(error.reason, 400))
        if error.reason is Reason.POOL_EMPTY:
            response.headers["Retry-After"] = "10"
        return response

    @blueprint.errorhandler(HTTPException)
    def refuse_malformed(error: HTTPException) -> Response:
        return _reply({"error": Reason.BAD_REQUEST, "detail": error.description}, error.code)

    return blueprint


def _reply(body: object, status: int | None = 200) -> Response:
    """JSON, in which tiles become base64."""
    return Response(msgspec.json.encode(body), status, mimetype="application/json")
