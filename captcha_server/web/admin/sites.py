"""Sites, their keys and their snippets."""

import re
from typing import Any

from flask import Blueprint, abort, redirect, render_template, request, url_for
from werkzeug import Response

from captcha_server.challenges import sites
from captcha_server.challenges.difficulty import DIFFICULTIES
from captcha_server.web.admin.forms import field, refuse_if_changed, refused_on
from captcha_server.web.install import install

blueprint = Blueprint("sites", __name__)


@blueprint.get("/sites")
def page() -> str:
    return render_template(
        "admin/sites.html", sites=sites.list_sites(install.engine), difficulties=DIFFICULTIES
    )


@blueprint.get("/sites/<sitekey>")
def one(sitekey: str, secret: str | None = None) -> str:
    """A secret is shown in the reply that makes it, and kept in no cookie."""
    site = _site(sitekey)
    return render_template(
        "admin/site.html",
        site=site,
        stored=_as_fields(site),
        secret=secret,
        difficulties=DIFFICULTIES,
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
        f"{name} to {value!r}" for name, value in vars(after).items() if value != getattr(before, name)
    ]
    install.changed(f"Changed {before.hostnames[0]}: {', '.join(changes) or 'nothing'}.")
    return redirect(url_for(".one", sitekey=sitekey), 303)


def _site(sitekey: str) -> sites.Site:
    return next(
        (site for site in sites.list_sites(install.engine) if site.sitekey == sitekey), None
    ) or abort(404)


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
