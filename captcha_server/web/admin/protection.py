"""A site's rules for forward authentication."""

from flask import Blueprint, abort, redirect, render_template, request, url_for
from msgspec.structs import asdict
from werkzeug import Response

from captcha_server.challenges.sites import Site, listed_site
from captcha_server.errors import CaptchaError
from captcha_server.protect.rules import HOURS, REQUESTS, change_rules, read_rules
from captcha_server.web.admin.forms import refuse_if_changed, refused_on, whole_number
from captcha_server.web.install import install

blueprint = Blueprint("protection", __name__)


@blueprint.get("/sites/<sitekey>/protection")
def page(sitekey: str) -> str:
    return render_template(
        "admin/protection.html",
        site=_site(sitekey),
        stored=_stored(sitekey),
        trusts_a_proxy=install.settings.trusted_proxies > 0,
    )


@blueprint.post("/sites/<sitekey>/protection")
@refused_on(page)
def change(sitekey: str) -> Response:
    site = _site(sitekey)
    refuse_if_changed(_stored(sitekey))
    rules = change_rules(
        install.engine,
        sitekey,
        open=_lines("open"),
        ask=_lines("ask"),
        hours=whole_number("hours", HOURS[0], HOURS[-1]),
        requests=whole_number("requests", REQUESTS[0], REQUESTS[-1]),
    )
    install.changed(
        f"Saved the protection of {site.hostnames[0]}: {len(rules.open):,} let through, "
        f"{len(rules.ask):,} always asked, and passes of {rules.hours:,} h or {rules.requests:,} requests."
    )
    return redirect(url_for(".page", sitekey=sitekey), 303)


def _site(sitekey: str) -> Site:
    try:
        return listed_site(install.engine, sitekey)
    except CaptchaError:
        abort(404)


def _stored(sitekey: str) -> dict[str, object]:
    return asdict(read_rules(install.engine, sitekey))


def _lines(name: str) -> list[str]:
    return [line.strip() for line in request.form.get(name, "").splitlines() if line.strip()]
