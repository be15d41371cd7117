"""The widget's scripts and frame, and the private API between the frame and the server."""

from functools import cache
from typing import Annotated, Literal

import msgspec
from flask import Blueprint, Response, current_app, request
from msgspec import Meta
from werkzeug.exceptions import BadRequest, HTTPException

from captcha_server.balance import GRID_SIZE
from captcha_server.challenges.gate import Gate
from captcha_server.challenges.puzzles import SOLUTIONS
from captcha_server.challenges.refusals import Reason, RefusedError
from captcha_server.challenges.sites import parse_hostname
from captcha_server.challenges.tokens import Pass, Purpose
from captcha_server.challenges.toll import Work
from captcha_server.challenges.visitors import Visitor
from captcha_server.settings import Settings
from captcha_server.web.bodies import json_body
from captcha_server.web.protocols import PROTOCOLS

_STATUS = {
    Reason.INVALID_SITEKEY: 403,
    Reason.HOSTNAME_NOT_ALLOWED: 403,
    Reason.ALREADY_ANSWERED: 409,
    Reason.MORE_WORK: 409,
    Reason.EXPIRED_CHALLENGE: 410,
    Reason.TOO_SOON: 425,
    Reason.RATE_LIMITED: 429,
    Reason.QUOTA_SPENT: 429,
    Reason.POOL_EMPTY: 503,
}


class Asking(msgspec.Struct, kw_only=True):
    sitekey: str
    origin: Annotated[str, Meta(max_length=300)]
    """The host page's. The frame hands the token to that origin alone, so a page gains nothing by lying."""
    protocol: Literal["recaptcha", "hcaptcha", "turnstile"] = "hcaptcha"
    action: Annotated[str, Meta(pattern=r"^[ -~]{0,32}\Z")] = ""
    cdata: Annotated[str, Meta(pattern=r"^[ -~]{0,255}\Z")] = ""


class Paying(Asking, kw_only=True):
    puzzle: str
    solution: Annotated[list[Annotated[int, Meta(ge=0, lt=2**32)]], Meta(max_length=SOLUTIONS)]
    history: str = ""
    languages: Annotated[list[str], Meta(max_length=4)] = []

    @property
    def work(self) -> Work:
        return Work(self.puzzle, self.solution)


class Answering(Asking, kw_only=True):
    challenge: str
    selected: Annotated[list[Annotated[int, Meta(ge=0, lt=GRID_SIZE)]], Meta(max_length=GRID_SIZE)]


def create_blueprint(gate: Gate, settings: Settings) -> Blueprint:
    blueprint = Blueprint("widget", __name__)
    test_tokens = {
        key: p.test_token for p in PROTOCOLS.values() for key in p.test_sitekeys if settings.test_keys
    }

    @cache
    def warn_of_a_proxy() -> None:
        current_app.logger.warning(
            "A proxy's visitors all share one client's limits until CAPTCHA_TRUSTED_PROXIES is set."
        )

    def visitor(body: Asking) -> Visitor:
        if not settings.trusted_proxies and "X-Forwarded-For" in request.headers:
            warn_of_a_proxy()
        try:
            return gate.visitor(body.sitekey, parse_hostname(body.origin), request.remote_addr or "")
        except ValueError as error:
            raise BadRequest("The origin has no valid hostname") from error

    def purpose(body: Asking) -> Purpose:
        return Purpose(
            settings.token_seconds or PROTOCOLS[body.protocol].token_seconds, body.action, body.cdata
        )

    for name, protocol in PROTOCOLS.items():
        blueprint.add_url_rule(protocol.script, name, lambda: current_app.send_static_file("api.js"))

    @blueprint.get("/widget/frame")
    def frame() -> Response:
        return current_app.send_static_file("frame.html")

    @blueprint.post("/widget/puzzle")
    def puzzle() -> Response:
        body = json_body(Asking)
        if body.sitekey in test_tokens:
            return _reply(Pass(test_tokens[body.sitekey], purpose(body).seconds))
        task, site = gate.puzzle(visitor(body))
        return _reply({"task": task, "contact": site.contact})

    @blueprint.post("/widget/challenge")
    def challenge() -> Response:
        body = json_body(Paying)
        return _reply(gate.issue(visitor(body), body.work, body.history, body.languages))

    @blueprint.post("/widget/answer")
    def answer() -> Response:
        body = json_body(Answering)
        return _reply(gate.answer(visitor(body), body.challenge, body.selected, purpose(body)))

    @blueprint.post("/widget/proof")
    def begin_proof() -> Response:
        body = json_body(Paying)
        return _reply(gate.proofs.begin(visitor(body), body.work))

    @blueprint.post("/widget/proof-answer")
    def finish_proof() -> Response:
        body = json_body(Paying)
        return _reply(gate.proofs.finish(visitor(body), body.work, purpose(body)))

    @blueprint.errorhandler(RefusedError)
    def refuse(error: RefusedError) -> Response:
        response = _reply({"error": error.reason}, _STATUS.get(error.reason, 400))
        response.retry_after = error.retry_after
        return response

    @blueprint.errorhandler(HTTPException)
    def refuse_malformed(error: HTTPException) -> Response:
        return _reply({"error": Reason.BAD_REQUEST, "detail": error.description}, error.code)

    return blueprint


def _reply(body: object, status: int | None = 200) -> Response:
    """JSON, in which tiles become base64."""
    return Response(msgspec.json.encode(body), status, mimetype="application/json")
