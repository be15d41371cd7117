"""Sites, their keys and their snippets."""

import re
from typing import Any

from flask import Blueprint, abort, redirect, render_template, request, url_for
from werkzeug import Response

from captcha_server.challenges import sites
from captcha_server.challenges.difficulty import DIFFICULTIES
from captcha_server.challenges.free_passes import given_away
from captcha_server.challenges.traffic import summed, this_hour, totals_by
from captcha_server.db.schema import traffic
from captcha_server.operations.site_verdicts import InstallState, SiteVerdict, read_state
from captcha_server.pool.supplies import OWN, SCENES
from captcha_server.web.admin.forms import field, refuse_if_changed, refused_on
from captcha_server.web.install import install

blueprint = Blueprint("sites", __name__)
_BOT_ADDRESSES = (1, 100, 10_000)


@blueprint.get("/sites")
def page() -> str:
    state = read_state(install.engine, install.settings)
    return render_template("admin/sites.html", **_choices(state, sites.ANY_SITE))


@blueprint.get("/sites/<sitekey>")
def one(sitekey: str, secret: str | None = None) -> str:
    """A secret is shown in the reply that makes it, and kept in no cookie."""
    site, state = _site(sitekey), read_state(install.engine, install.settings)
    return render_template(
        "admin/site.html", verdict=SiteVerdict(site, state), secret=secret, **_choices(state, site)
    )


@blueprint.post("/sites")
@refused_on(page)
def add() -> str:
    site, secret = sites.add_site(install.engine, **_posted())
    install.changed(f"Added the site {site.hostnames[0]}.")
    return one(site.sitekey, secret)


@blueprint.post("/sites/<sitekey>")
@refused_on(one)
def change(sitekey: str) -> Response | str:
    before, action = _site(sitekey), request.form.get("action")
    if action == "rotate":
        secret = sites.rotate_secret(install.engine, sitekey)
        install.changed(f"Replaced the secret of {before.hostnames[0]}.")
        return one(sitekey, secret)
    if action == "remove":
        sites.remove_site(install.engine, sitekey)
        install.changed(f"Removed the site {before.hostnames[0]}.")
        return redirect(url_for(".page"), 303)
    refuse_if_changed(_as_fields(before))
    after = sites.change_site(install.engine, sitekey, **_posted())
    changes = [
        f"{name.replace('_', ' ')} to {value or 'none'}"
        if isinstance(value, str)
        else f"the route without pictures {'on' if value else 'off'}"
        for name, value in _as_fields(after).items()
        if value != _as_fields(before)[name]
    ]
    install.changed(f"Changed {before.hostnames[0]}: {', '.join(changes) or 'nothing'}.")
    return redirect(url_for(".one", sitekey=sitekey), 303)


def _site(sitekey: str) -> sites.Site:
    return next(
        (site for site in sites.list_sites(install.engine) if site.sitekey == sitekey), None
    ) or abort(404)


def _choices(state: InstallState, site: sites.Site) -> dict[str, Any]:
    """What site_fields.html needs to explain each option."""
    lately = traffic.c.hour > this_hour() - 24
    with install.engine.connect() as connection:
        day = summed(totals_by(connection, traffic.c.recipe_id, traffic.c.sitekey == site.sitekey, lately))
    people_an_hour = (day["passes"] + day["free_passes"] + day["proofs"]) / 24
    return {
        "state": state,
        "site": site,
        "stored": _as_fields(site),
        "difficulties": DIFFICULTIES,
        "scenes": state.pools[SCENES],
        "own": state.pools[OWN],
        "given_away": {count: given_away(state.settings, count, people_an_hour) for count in _BOT_ADDRESSES},
    }


def _as_fields(site: sites.Site) -> dict[str, object]:
    options = ("pictures", "puzzle", "difficulty", "contact", "proof_route")
    return {"hostnames": ", ".join(site.hostnames)} | {name: getattr(site, name) for name in options}


def _posted() -> dict[str, Any]:
    options: dict[str, Any] = {"proof_route": "proof_route" in request.form}
    with field("hostnames") as text:
        options["hostnames"] = sites.checked_hostnames(re.findall(r"[^\s,;]+", text))
    with field("contact") as text:
        options["contact"] = sites.checked_contact(text)
    return options | {
        name: request.form[name] for name in ("difficulty", "pictures", "puzzle") if name in request.form
    }
