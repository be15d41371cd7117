"""The dashboard's blueprint, with the guards that all its pages share."""

from datetime import timedelta

from flask import Blueprint, Flask, Request, Response, abort, current_app, redirect, render_template, request
from flask.sessions import SecureCookieSession, SecureCookieSessionInterface
from flask.typing import ResponseReturnValue
from flask_wtf import CSRFProtect
from flask_wtf.csrf import CSRFError
from sqlalchemy.exc import OperationalError
from werkzeug.exceptions import HTTPException, RequestEntityTooLarge, ServiceUnavailable
from werkzeug.routing import IntegerConverter

from captcha_server.errors import cause_of
from captcha_server.web.admin import (
    access,
    audits,
    corpus,
    lab,
    overview,
    protection,
    recipes,
    sites,
    studies,
    uploads,
)
from captcha_server.web.admin.formats import FILTERS
from captcha_server.web.admin.forms import shown_digests
from captcha_server.web.admin.resending import earlier_reply, new_form_id, remember_reply
from captcha_server.web.event_loop import read_body_in_time

_MAX_FORM_BYTES = 2**19
_POLICY = (
    "default-src 'self'; img-src 'self' data:; base-uri 'none'; form-action 'self'; frame-ancestors 'none'"
)

blueprint = Blueprint("admin", __name__, url_prefix="/admin")
for _module in (access, overview, lab, recipes, corpus, uploads, sites, protection, audits, studies):
    blueprint.register_blueprint(_module.blueprint)
_csrf = CSRFProtect()


class _Cookie(SecureCookieSessionInterface):
    def open_session(self, app: Flask, request: Request) -> SecureCookieSession | None:
        return super().open_session(app, request) if is_dashboard(request) else None

    def get_cookie_secure(self, app: Flask) -> bool:
        return request.is_secure


class _RowId(IntegerConverter):
    regex = r"[0-9]{1,9}"


def is_dashboard(request: Request) -> bool:
    return request.path.startswith("/admin/")


def add_dashboard(app: Flask, secret_key: str) -> None:
    app.config.update(
        SECRET_KEY=secret_key,
        SESSION_COOKIE_NAME="captcha-dashboard",
        SESSION_COOKIE_SAMESITE="Lax",
        SESSION_REFRESH_EACH_REQUEST=False,
        PERMANENT_SESSION_LIFETIME=timedelta(days=365),
        WTF_CSRF_CHECK_DEFAULT=False,  # Only the dashboard has a cookie, so `_guard` checks it.
        WTF_CSRF_TIME_LIMIT=None,
        WTF_CSRF_SSL_STRICT=False,  # It compares hosts, and a proxy may have changed ours.
    )
    app.session_interface = _Cookie()
    app.url_map.converters["id"] = _RowId
    app.jinja_env.filters.update(FILTERS)
    app.jinja_env.globals.update(new_form_id=new_form_id, shown_digests=shown_digests)
    app.jinja_env.trim_blocks = app.jinja_env.lstrip_blocks = True
    _csrf.init_app(app)
    app.add_url_rule("/admin", "admin_without_slash", lambda: redirect("admin/"))
    app.register_blueprint(blueprint)


@blueprint.before_request
def _guard() -> ResponseReturnValue | None:
    """The order matters: only someone who is signed in may send a large body, which the CSRF check reads."""
    request.max_content_length = _MAX_FORM_BYTES
    if not_signed_in := access.require_sign_in():
        return not_signed_in
    if most_bytes := uploads.MOST_BYTES.get(str(request.endpoint).removeprefix("admin.")):
        request.max_content_length = most_bytes
        request.get_data(parse_form_data=True)  # Files go to disk.
    elif request.method == "POST":
        read_body_in_time()
    _csrf.protect()
    if "\0" in request.path or any("\0" in text for _, text in request.values.items(multi=True)):
        abort(400, "Text cannot contain a NUL character.")
    return earlier_reply()


blueprint.after_request(remember_reply)


@blueprint.route("/<path:path>", methods=["GET", "POST"])
def not_found(path: str) -> Response:
    abort(404)


@blueprint.after_request
def _add_safe_headers(response: Response) -> Response:
    response.headers["Content-Security-Policy"] = _POLICY
    response.headers["Referrer-Policy"] = "no-referrer"
    return response


@blueprint.errorhandler(HTTPException)
def _explain(error: HTTPException) -> tuple[str, int]:
    if isinstance(error, CSRFError):
        error.description = "This form is out of date. Go back, reload the page and try again."
    if isinstance(error, RequestEntityTooLarge):
        error.description = (
            f"This request may have {(request.max_content_length or 0) / 2**20:,g} MB at most."
        )
    return render_template("admin/error.html", error=error), error.code or 500


@blueprint.errorhandler(OperationalError)
def _database_unavailable(error: OperationalError) -> tuple[str, int]:
    current_app.logger.error("The database is unavailable: %s", cause_of(error))
    return _explain(ServiceUnavailable("The database is unavailable. The server's log has the cause."))
