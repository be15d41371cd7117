from datetime import timedelta
from typing import Any

from flask import Flask, Response, abort, render_template, request
from flask.sessions import SecureCookieSessionInterface
from flask_wtf import CSRFProtect
from flask_wtf.csrf import CSRFError
from sqlalchemy import Engine
from sqlalchemy.exc import OperationalError
from werkzeug.exceptions import HTTPException, RequestEntityTooLarge, ServiceUnavailable
from werkzeug.routing import IntegerConverter

from captcha_server.db.secrets import install_secret
from captcha_server.errors import cause_of
from captcha_server.resources import TEMPLATES
from captcha_server.settings import Settings
from captcha_server.web.addresses import from_here
from captcha_server.web.admin import access, audits, corpus, lab, overview, recipes, sites, studies, uploads
from captcha_server.web.admin.formats import FILTERS
from captcha_server.web.admin.install import Install

MAX_FORM_BYTES = 2**19
_POLICY = (
    "default-src 'self'; img-src 'self' data:; base-uri 'none'; form-action 'self'; frame-ancestors 'none'"
)


class Dashboard(Flask):
    def url_for(self, /, endpoint: str, **values: Any) -> str:
        return from_here(super().url_for(endpoint, **values))


class _Cookie(SecureCookieSessionInterface):
    def get_cookie_secure(self, app: Flask) -> bool:
        return request.is_secure


class _RowId(IntegerConverter):
    regex = r"[0-9]{1,9}"


def create_dashboard(engine: Engine, settings: Settings) -> Flask:
    app = Dashboard(__name__, static_folder=None, template_folder=TEMPLATES)
    app.config.update(
        SECRET_KEY=install_secret(engine, "dashboard"),
        SESSION_COOKIE_NAME="captcha-dashboard",
        SESSION_COOKIE_SAMESITE="Lax",
        SESSION_REFRESH_EACH_REQUEST=False,
        PERMANENT_SESSION_LIFETIME=timedelta(days=365),
        MAX_CONTENT_LENGTH=MAX_FORM_BYTES,
        WTF_CSRF_TIME_LIMIT=None,
        WTF_CSRF_SSL_STRICT=False,  # It compares hosts, and a proxy may have changed ours.
    )
    app.session_interface = _Cookie()
    app.extensions["install"] = Install(engine, settings)
    app.url_map.converters["id"] = _RowId
    app.jinja_env.filters.update(FILTERS)
    app.jinja_env.globals["from_here"] = from_here
    app.jinja_env.trim_blocks = app.jinja_env.lstrip_blocks = True
    # In this order: only someone who is signed in may send a large body, which the CSRF check reads.
    app.before_request(access.require_sign_in)
    app.before_request(uploads.allow_large_body)
    CSRFProtect(app)
    for module in (access, overview, lab, recipes, corpus, uploads, sites, audits, studies):
        app.register_blueprint(module.blueprint)

    @app.before_request
    def refuse_nul() -> None:
        if "\0" in request.path or any("\0" in text for _, text in request.values.items(multi=True)):
            abort(400, "Text cannot contain a NUL character.")

    @app.after_request
    def add_safe_headers(response: Response) -> Response:
        response.headers.setdefault("Cache-Control", "no-store")
        response.headers["Content-Security-Policy"] = _POLICY
        response.headers["X-Content-Type-Options"] = "nosniff"
        response.headers["Referrer-Policy"] = "no-referrer"
        return response

    @app.errorhandler(HTTPException)
    def explain(error: HTTPException) -> tuple[str, int]:
        if isinstance(error, CSRFError):
            error.description = "This form is out of date. Go back, reload the page and try again."
        if isinstance(error, RequestEntityTooLarge):
            error.description = (
                f"This request may have {(request.max_content_length or 0) / 2**20:,g} MB at most."
            )
        return render_template("admin/error.html", error=error), error.code or 500

    @app.errorhandler(OperationalError)
    def database_unavailable(error: OperationalError) -> tuple[str, int]:
        app.logger.error("The database is unavailable: %s", cause_of(error))
        return explain(ServiceUnavailable("The database is unavailable. The server's log has the cause."))

    return app
