"""Forward authentication: the check that a proxy asks for, and the page on which a visitor earns a pass.

The page is the body of the 401, so it appears at the address that the visitor asked for and only has to
reload. No return address exists that could lead elsewhere.
"""

import ipaddress
import logging
import tomllib
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple, cast

import msgspec
from flask import Blueprint, Flask, Response, current_app, render_template, request
from sqlalchemy import Engine
from werkzeug.exceptions import HTTPException
from werkzeug.local import LocalProxy

from captcha_server.challenges.refusals import Reason, RefusedError
from captcha_server.challenges.sites import parse_hostname
from captcha_server.challenges.visitors import Visitor
from captcha_server.protect.passes import Passes, PassTicket
from captcha_server.protect.rules import Address, Need
from captcha_server.protect.site_cache import ProtectedSite, SiteCache
from captcha_server.resources import TEMPLATES
from captcha_server.web import widget, widget_files
from captcha_server.web.api import json_body, json_reply
from captcha_server.web.install import install

PREFIX = "/.captcha"
"""A proxy sends us all that is under this path on the protected site, so only visitors' routes are there."""

_PHRASES = tomllib.loads((TEMPLATES / "protect.toml").read_text(encoding="utf-8"))
_RIGHT_TO_LEFT = ("ar", "he")
_MISCONFIGURED = {
    Reason.INVALID_SITEKEY: "The proxy names a sitekey that no site has.",
    Reason.HOSTNAME_NOT_ALLOWED: "The proxy's X-Forwarded-Host is not one of the site's hostnames.",
}
_FOR_PROGRAMS = (
    "This site asks for a human check, which only a browser can pass. "
    "Its owner can let a program's paths or network through."
)
_hostname = lru_cache(1024)(parse_hostname)

log = logging.getLogger(__name__)
blueprint = Blueprint("protect", __name__)


class _State(NamedTuple):
    sites: SiteCache
    passes: Passes


class _Buying(msgspec.Struct):
    token: str


_state = cast(_State, LocalProxy(lambda: current_app.extensions["protect"]))


def add_protection(app: Flask, engine: Engine) -> None:
    app.extensions["protect"] = _State(SiteCache(engine), Passes(engine))
    app.register_blueprint(blueprint)
    for shared in (widget_files.blueprint, widget.api):
        app.register_blueprint(shared, url_prefix=PREFIX, name=f"protected_{shared.name}")


@blueprint.get("/protect/<sitekey>/check")
def check(sitekey: str) -> Response:
    protected, visitor = _site_and_visitor(sitekey)
    need = _need(protected)
    if need is Need.NOTHING:
        return Response()
    ticket, new_page = _pass_of(visitor), _is_get() and _wants_html()
    if ticket and ticket.meets >= need and _state.passes.use(ticket, new_page=new_page):
        return Response()
    return _ask_for_pass(protected, visitor, need)


@blueprint.get("/protect/<sitekey>/page")
def page(sitekey: str) -> Response:
    """The body of a refused check, for nginx, which discards the check's own."""
    protected, visitor = _site_and_visitor(sitekey)
    return _ask_for_pass(protected, visitor, _need(protected))


@blueprint.post(f"{PREFIX}/protect/<sitekey>/pass")
def buy_pass(sitekey: str) -> Response:
    protected, visitor = _site_and_visitor(sitekey)
    reply = Response(status=204)
    reply.set_cookie(
        _cookie_name(sitekey),
        _state.passes.buy(visitor, json_body(_Buying).token, protected.rules),
        max_age=protected.rules.hours * 3600,
        secure=request.is_secure or request.headers.get("X-Forwarded-Proto") == "https",
        httponly=True,
        samesite="Lax",  # With Strict, everyone who follows a link from elsewhere would be asked again.
    )
    return reply


@blueprint.get(f"{PREFIX}/protect/<sitekey>/pass")
def kept_pass(sitekey: str) -> Response:
    """Tells the page whether the browser kept the cookie."""
    return json_reply({"kept": _cookie_name(sitekey) in request.cookies})


@blueprint.get(f"{PREFIX}/static/<path:filename>")
def static_file(filename: str) -> Response:
    return current_app.send_static_file(filename)


@blueprint.errorhandler(RefusedError)
def _refuse(refusal: RefusedError) -> Response:
    """Always 401, since nginx turns any other refusal into a bare 500."""
    if fault := _MISCONFIGURED.get(refusal.reason):
        log.warning("A request to a protected site was refused. %s", fault)
        detail = f"This site's human check is set up wrongly. {fault}"
    else:
        detail = "This token is not valid, has expired or was used before."
    return _unauthorized(json_reply({"error": refusal.reason, "detail": detail}))


@blueprint.errorhandler(HTTPException)
def _explain(error: HTTPException) -> Response:
    return json_reply({"error": Reason.BAD_REQUEST, "detail": error.description}, error.code or 400)


def _site_and_visitor(sitekey: str) -> tuple[ProtectedSite, Visitor]:
    if not (protected := _state.sites.get(sitekey)):
        raise RefusedError(Reason.INVALID_SITEKEY)
    with suppress(ValueError):
        hostname = _hostname((request.headers.get("X-Forwarded-Host") or request.host)[:300])
        if protected.site.allows(hostname):
            return protected, Visitor(sitekey, hostname, install.client())
    raise RefusedError(Reason.HOSTNAME_NOT_ALLOWED)


def _need(protected: ProtectedSite) -> Need:
    # WSGI gives a header's bytes as Latin-1, and a client may send a path's UTF-8 unescaped.
    uri = request.headers.get("X-Forwarded-Uri", "").encode("latin-1", "replace").decode(errors="replace")
    return protected.matcher.need(uri, _forwarded_address())


def _forwarded_address() -> Address | None:
    """The visitor's address, if a trusted proxy gave it. The proxy's own may well be in an open network."""
    forwarded, trusted = request.headers.get("X-Forwarded-For"), install.settings.trusted_proxies
    if forwarded and 0 < trusted <= forwarded.count(",") + 1:
        return _parse_address(request.remote_addr or "")
    return None


@lru_cache(1024)
def _parse_address(text: str) -> Address | None:
    try:
        return ipaddress.ip_address(parse_hostname(text))  # Some proxies add a port.
    except ValueError:
        return None


def _cookie_name(sitekey: str) -> str:
    """Two sites can protect different paths of one hostname."""
    return f"captcha-pass-{sitekey[:8]}"


def _pass_of(visitor: Visitor) -> PassTicket | None:
    cookies = request.cookies.getlist(_cookie_name(visitor.sitekey))
    return next(filter(None, (_state.passes.open(visitor, cookie) for cookie in cookies)), None)


def _is_get() -> bool:
    return request.headers.get("X-Forwarded-Method", "GET") in ("GET", "HEAD")


def _wants_html() -> bool:
    """Browsers put it first when they navigate. A script that would take it among other types does not."""
    return request.headers.get("Accept", "").startswith("text/html")


def _ask_for_pass(protected: ProtectedSite, visitor: Visitor, need: Need) -> Response:
    site = protected.site
    if not _wants_html():
        contact = {"contact": site.contact} if site.contact else {}
        return _unauthorized(json_reply({"error": "pass-required", "detail": _FOR_PROGRAMS} | contact))
    wishes = (tag.lower().partition("-")[0] for tag, quality in request.accept_languages if quality)
    language = next((code for code in wishes if code in _PHRASES), "en")
    html = render_template(
        "protect.html",
        prefix=PREFIX,
        site=site,
        hostname=visitor.hostname,
        language=language,
        direction="rtl" if language in _RIGHT_TO_LEFT else "ltr",
        words=_PHRASES[language],
        puzzle="always" if need is Need.GRID else site.puzzle,
        unsent=not _is_get(),
    )
    return _unauthorized(Response(html))


def _unauthorized(reply: Response) -> Response:
    reply.status_code = 401
    reply.headers["WWW-Authenticate"] = "Captcha"  # HTTP requires a scheme. Browsers show the body.
    return reply
