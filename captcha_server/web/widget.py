"""The private API between the widget's frame and the server."""

import hashlib
from contextlib import suppress
from functools import lru_cache
from typing import Annotated, Literal

import msgspec
from flask import Response, g
from msgspec import Meta
from werkzeug.exceptions import BadRequest, HTTPException

from captcha_server.balance import GRID_SIZE
from captcha_server.challenges.flow import Pass, Purpose, Work
from captcha_server.challenges.proof_of_work import SOLUTIONS
from captcha_server.challenges.refusals import Reason
from captcha_server.challenges.sites import parse_hostname, site_by_sitekey
from captcha_server.challenges.visitors import Visitor
from captcha_server.web.api import DATABASE_FAILURES, api_blueprint, json_body, json_reply
from captcha_server.web.event_loop import in_thread
from captcha_server.web.health import generator_progress
from captcha_server.web.install import install
from captcha_server.web.protocols import PROTOCOLS
from captcha_server.web.proxies import notice_untrusted_proxy

_STATUS = {
    Reason.INVALID_SITEKEY: 403,
    Reason.HOSTNAME_NOT_ALLOWED: 403,
    Reason.NO_PROOF_ROUTE: 403,
    Reason.ALREADY_ANSWERED: 409,
    Reason.GRID_REQUIRED: 409,
    Reason.MORE_WORK: 409,
    Reason.EXPIRED_CHALLENGE: 410,
    Reason.TOO_SOON: 425,
    Reason.QUOTA_SPENT: 429,
    Reason.INTERNAL_ERROR: 500,
    Reason.POOL_EMPTY: 503,
    Reason.DATABASE_UNAVAILABLE: 503,
}
_LONGEST_TURNSTILE_ACTION = 32
_TEST_TOKENS = {sitekey: p.test_token for p in PROTOCOLS.values() for sitekey in p.test_sitekeys}
_hostname = lru_cache(1024)(parse_hostname)


class Asking(msgspec.Struct, kw_only=True):
    sitekey: str
    origin: Annotated[str, Meta(max_length=300)]
    """The host page's. The frame hands the token to that origin alone, so a page gains nothing by lying."""
    protocol: Literal["recaptcha", "recaptcha-v3", "hcaptcha", "turnstile"] = "hcaptcha"
    action: Annotated[str, Meta(pattern=r"^[ -~]{0,100}\Z")] = ""
    cdata: Annotated[str, Meta(pattern=r"^[ -~]{0,255}\Z")] = ""
    decline_free: bool = False
    retry_key: Annotated[str, Meta(max_length=64)] = ""
    """Random text. With it, a request can be sent again after a lost reply, and gets the same reply."""

    def __post_init__(self) -> None:
        if len(self.action) > _LONGEST_TURNSTILE_ACTION and not self.is_scored:
            raise ValueError(f"An action has at most {_LONGEST_TURNSTILE_ACTION} characters")

    @property
    def is_scored(self) -> bool:
        return self.protocol == "recaptcha-v3"

    def visitor(self) -> Visitor:
        g.sitekey = self.sitekey
        try:
            return Visitor(self.sitekey, _hostname(self.origin), install.client())
        except ValueError as error:
            raise BadRequest("The origin has no valid hostname") from error

    def purpose(self) -> Purpose:
        seconds = install.settings.token_seconds or PROTOCOLS[self.protocol.removesuffix("-v3")].token_seconds
        digest = self.retry_key and hashlib.blake2b(msgspec.msgpack.encode(self), digest_size=12).hexdigest()
        return Purpose(seconds, self.action, self.cdata, self.is_scored, digest)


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
    body: dict[str, object] = {"error": reason}
    if "sitekey" in g and reason not in (Reason.DATABASE_UNAVAILABLE, Reason.INTERNAL_ERROR):
        with suppress(*DATABASE_FAILURES):
            body |= _what_is_left(reason)
    if isinstance(error, HTTPException):
        return json_reply(body | {"detail": error.description}, error.code or 400)
    return json_reply(body, _STATUS.get(reason, 400))


def _what_is_left(reason: Reason) -> dict[str, object]:
    """What the widget can offer a visitor who was refused."""
    with install.engine.connect() as connection:
        site = site_by_sitekey(connection, g.sitekey)
    left: dict[str, object] = {"contact": site.contact, "proof_route": site.proof_route} if site else {}
    if reason is Reason.POOL_EMPTY:
        progress = generator_progress()
        left["preparing"] = progress["generator_running"] and not progress["generator_failing"]
    return left


api = api_blueprint("widget", _refuse)


@api.post("/widget/puzzle")
def puzzle() -> Response:
    body = json_body(Asking)
    if install.settings.test_keys and body.sitekey in _TEST_TOKENS:
        return json_reply(Pass(_TEST_TOKENS[body.sitekey], body.purpose().seconds))
    visitor = body.visitor()
    offer = install.flow.offer_work(visitor, scored=body.is_scored, decline_free=body.decline_free)
    notice_untrusted_proxy(visitor.hostname)
    return json_reply(offer)


@api.post("/widget/free-pass")
def free_pass() -> Response:
    body = json_body(Paying)
    return json_reply(install.flow.give_free_pass(body.visitor(), body.work(), body.purpose()))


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
