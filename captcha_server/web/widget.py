"""The widget's scripts and frame, and the private API between the frame and the server."""

from functools import lru_cache
from typing import Annotated, Literal

import msgspec
from flask import Blueprint, Response, current_app
from msgspec import Meta
from werkzeug.exceptions import BadRequest, HTTPException

from captcha_server.balance import GRID_SIZE
from captcha_server.challenges.flow import Pass, Purpose, Work
from captcha_server.challenges.proof_of_work import SOLUTIONS
from captcha_server.challenges.refusals import Reason
from captcha_server.challenges.sites import parse_hostname
from captcha_server.challenges.visitors import Visitor
from captcha_server.web.api import api_blueprint, json_body, json_reply
from captcha_server.web.event_loop import in_thread
from captcha_server.web.install import install
from captcha_server.web.protocols import PROTOCOLS
from captcha_server.web.proxies import notice_untrusted_proxy

_STATUS = {
    Reason.INVALID_SITEKEY: 403,
    Reason.HOSTNAME_NOT_ALLOWED: 403,
    Reason.ALREADY_ANSWERED: 409,
    Reason.MORE_WORK: 409,
    Reason.EXPIRED_CHALLENGE: 410,
    Reason.TOO_SOON: 425,
    Reason.QUOTA_SPENT: 429,
    Reason.INTERNAL_ERROR: 500,
    Reason.POOL_EMPTY: 503,
    Reason.DATABASE_UNAVAILABLE: 503,
}
_TEST_TOKENS = {sitekey: p.test_token for p in PROTOCOLS.values() for sitekey in p.test_sitekeys}
_hostname = lru_cache(1024)(parse_hostname)


class Asking(msgspec.Struct, kw_only=True):
    sitekey: str
    origin: Annotated[str, Meta(max_length=300)]
    """The host page's. The frame hands the token to that origin alone, so a page gains nothing by lying."""
    protocol: Literal["recaptcha", "hcaptcha", "turnstile"] = "hcaptcha"
    action: Annotated[str, Meta(pattern=r"^[ -~]{0,32}\Z")] = ""
    cdata: Annotated[str, Meta(pattern=r"^[ -~]{0,255}\Z")] = ""

    def visitor(self) -> Visitor:
        try:
            return Visitor(self.sitekey, _hostname(self.origin), install.client())
        except ValueError as error:
            raise BadRequest("The origin has no valid hostname") from error

    def purpose(self) -> Purpose:
        seconds = install.settings.token_seconds or PROTOCOLS[self.protocol].token_seconds
        return Purpose(seconds, self.action, self.cdata)


class Paying(Asking, kw_only=True):
    puzzle: str
    solution: Annotated[list[Annotated[int, Meta(ge=0, lt=2**32)]], Meta(max_length=SOLUTIONS)]
    history: str = ""
    languages: Annotated[list[str], Meta(max_length=4)] = []

    def work(self) -> Work:
        return Work(self.puzzle, self.solution)


class Answering(Asking, kw_only=True):
    challenge: str
    selected: Annotated[list[Annotated[int, Meta(ge=0, lt=GRID_SIZE)]], Meta(max_length=GRID_SIZE)]


def _refuse(reason: Reason, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return json_reply({"error": reason, "detail": error.description}, error.code or 400)
    return json_reply({"error": reason}, _STATUS.get(reason, 400))


files = Blueprint("widget_files", __name__)
api = api_blueprint("widget", _refuse)


def script() -> Response:
    return current_app.send_static_file("api.js")


for _protocol in PROTOCOLS.values():
    files.add_url_rule(_protocol.script, view_func=script)


@files.get("/widget/frame")
def frame() -> Response:
    return current_app.send_static_file("frame.html")


@api.post("/widget/puzzle")
def puzzle() -> Response:
    body = json_body(Asking)
    if install.settings.test_keys and body.sitekey in _TEST_TOKENS:
        return json_reply(Pass(_TEST_TOKENS[body.sitekey], body.purpose().seconds))
    work, site = install.flow.offer_work(visitor := body.visitor())
    notice_untrusted_proxy(visitor.hostname)
    return json_reply({"task": work, "contact": site.contact})


@api.post("/widget/challenge")
def challenge() -> Response:
    body = json_body(Paying)
    return json_reply(install.flow.issue_grid(body.visitor(), body.work(), body.history, body.languages))


@api.post("/widget/answer")
def answer() -> Response:
    body = json_body(Answering)
    return json_reply(install.flow.answer(body.visitor(), body.challenge, body.selected, body.purpose()))


@api.post("/widget/proof")
def proof() -> Response:
    body = json_body(Paying)
    return json_reply(install.flow.begin_proof(body.visitor(), body.work()))


@api.post("/widget/proof-answer")
def proof_answer() -> Response:
    body = json_body(Paying)
    return json_reply(
        in_thread(lambda: install.flow.finish_proof(body.visitor(), body.work(), body.purpose()))
    )
