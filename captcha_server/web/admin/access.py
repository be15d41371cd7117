"""Signing in and out, and the first user's set-up."""

from flask import Blueprint, abort, g, redirect, render_template, request, session, url_for
from werkzeug import Response

from captcha_server.errors import CaptchaError
from captcha_server.operations import accounts
from captcha_server.web.admin.forms import field, refused_on
from captcha_server.web.install import install

blueprint = Blueprint("access", __name__)
_OPEN = {f"admin.access.{view}" for view in ("sign_in_page", "sign_in", "set_up_page", "set_up")}


def require_sign_in() -> Response | None:
    g.user = "key" in session and accounts.signed_in_user(install.engine, session["key"])
    if g.user and request.endpoint == "admin.access.set_up":  # The same form has just signed them in.
        return redirect(url_for("admin.overview.page"), 303)
    return (
        None if g.user or request.endpoint in _OPEN else redirect(url_for("admin.access.sign_in_page"), 303)
    )


@blueprint.get("/sign-in")
def sign_in_page() -> str:
    return render_template("admin/sign_in.html", has_users=bool(accounts.list_users(install.engine)))


@blueprint.post("/sign-in")
@refused_on(sign_in_page)
def sign_in() -> Response:
    name = request.form.get("name", "").strip().casefold()
    client = install.client().address
    with field("password") as password:
        if not accounts.check_password(
            install.engine, name, password, client, known_browser=session.get("known") == name
        ):
            raise CaptchaError("The name or the password is wrong.")
    return _enter(name)


@blueprint.post("/sign-out")
def sign_out() -> Response:
    accounts.end_sign_in(install.engine, session.pop("key"))
    return redirect(url_for("admin.access.sign_in_page"), 303)


@blueprint.get("/set-up")
def set_up_page() -> str:
    if not accounts.is_set_up_key(install.engine, request.args.get("key", "")):
        abort(403, "This set-up link has been used or replaced. `captcha-server user add NAME` adds a user.")
    return render_template("admin/set_up.html", shortest=accounts.SHORTEST_PASSWORD)


@blueprint.post("/set-up")
@refused_on(set_up_page)
def set_up() -> Response:
    set_up_page()
    with field("name") as text:
        name = accounts.checked_name(text)
    with field("password") as password:
        password_hash = accounts.hashed(password)
    accounts.add_user(install.engine, name, password_hash, request.args["key"])
    g.user = name
    install.changed("Set up the dashboard.", announce=False)
    return _enter(name)


def _enter(name: str) -> Response:
    session.clear()
    session.permanent = True
    session.update(key=accounts.begin_sign_in(install.engine, name), known=name)
    return redirect(url_for("admin.overview.page"), 303)
