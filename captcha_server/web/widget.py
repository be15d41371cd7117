"""The widget's scripts and frame, and the private API between the frame and the server."""

import logging
from functools import cache, lru_cache
from typing import Annotated, Literal

import msgspec
from flask import Blueprint, Response, current_app
from msgspec import Meta
from werkzeug import Request
from werkzeug.exceptions import BadRequest

from captcha_server.balance import GRID_SIZE
from captcha_server.challenges.gate import Gate
from captcha_server.challenges.puzzles import SOLUTIONS
from captcha_server.challenges.refusals import Reason
from captcha_server.challenges.sites import parse_hostname
from captcha_server.challenges.tokens import Pass, Purpose
from captcha_server.challenges.toll import Work
from captcha_server.challenges.visitors import Visitor
from captcha_server.settings import Settings
from captcha_server.web.api import Endpoint, Refusal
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
    Reason.INTERNAL_ERROR: 500,
    Reason.POOL_EMPTY: 503,
    Reason.DATABASE_UNAVAILABLE: 503,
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


blueprint = Blueprint("widget", __name__)
log = logging.getLogger(__name__)
_hostname = lru_cache(1024)(parse_hostname)

for _name, _protocol in PROTOCOLS.items():
    blueprint.add_url_rule(_protocol.script, _name, lambda: current_app.send_static_file("api.js"))


@blueprint.get("/widget/frame")
def frame() -> Response:
    return current_app.send_static_file("frame.html")


def create_endpoints(gate: Gate, settings: Settings) -> dict[str, Endpoint]:
    test_tokens = {
        key: p.test_token for p in PROTOCOLS.values() for key in p.test_sitekeys if settings.test_keys
    }

    @cache
    def warn_of_a_proxy() -> None:
        log.warning("A proxy's visitors all share one client's limits until CAPTCHA_TRUSTED_PROXIES is set.")

    def visitor(request: Request, body: Asking) -> Visitor:
        if not settings.trusted_proxies and "HTTP_X_FORWARDED_FOR" in request.environ:
            warn_of_a_proxy()
        try:
            return gate.visitor(body.sitekey, _hostname(body.origin), request.remote_addr or "")
        except ValueError as error:
            raise BadRequest("The origin has no valid hostname") from error

    def purpose(body: Asking) -> Purpose:
        return Purpose(
            settings.token_seconds or PROTOCOLS[body.protocol].token_seconds, body.action, body.cdata
        )

    def puzzle(request: Request) -> object:
        body = json_body(request, Asking)
        if body.sitekey in test_tokens:
            return Pass(test_tokens[body.sitekey], purpose(body).seconds)
        task, site = gate.puzzle(visitor(request, body))
        return {"task": task, "contact": site.contact}

    def challenge(request: Request) -> object:
        body = json_body(request, Paying)
        return gate.issue(visitor(request, body), body.work, body.history, body.languages)

    def answer(request: Request) -> object:
        body = json_body(request, Answering)
        return gate.answer(visitor(request, body), body.challenge, body.selected, purpose(body))

    def proof(request: Request) -> object:
        body = json_body(request, Paying)
        return gate.proofs.begin(visitor(request, body), body.work)

    def proof_answer(request: Request) -> object:
        body = json_body(request, Paying)
        return gate.proofs.finish(visitor(request, body), body.work, purpose(body))

    views = {
        view.__name__.replace("_", "-"): view for view in (puzzle, challenge, answer, proof, proof_answer)
    }
    return {f"/widget/{name}": Endpoint(name, view, _refuse) for name, view in views.items()}


def _refuse(refusal: Refusal) -> tuple[int, object]:
    if error := refusal.malformed:
        return error.code or 400, {"error": refusal.reason, "detail": error.description}
    return _STATUS.get(refusal.reason, 400), {"error": refusal.reason}
