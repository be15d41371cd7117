"""The application factory."""

from collections.abc import Callable
from typing import Any

from flask import Flask, Response, current_app, jsonify, request
from flask.typing import ResponseReturnValue
from werkzeug.middleware.proxy_fix import ProxyFix

from captcha_server.challenges.flow import ChallengeFlow
from captcha_server.challenges.refusals import Reason
from captcha_server.challenges.sites import ensure_demo_site
from captcha_server.db import open_database
from captcha_server.db.secrets import install_secret
from captcha_server.errors import cause_of
from captcha_server.resources import STATIC, TEMPLATES
from captcha_server.settings import Settings, read_settings
from captcha_server.web import demo, health, metrics, siteverify, study, widget, widget_files
from captcha_server.web.admin.app import add_dashboard, is_dashboard
from captcha_server.web.api import DATABASE_FAILURES
from captcha_server.web.event_loop import in_thread, read_body_in_time
from captcha_server.web.install import Install
from captcha_server.web.protect import add_protection

_MAX_BODY_BYTES = 16 * 1024
_POLICY = (
    "default-src 'self'; script-src 'self' 'wasm-unsafe-eval'; img-src 'self' data:; "
    "base-uri 'none'; form-action 'self'"
)


class App(Flask):
    def url_for(self, /, endpoint: str, **values: Any) -> str:
        return from_here(super().url_for(endpoint, **values))

    def ensure_sync(self, func: Callable[..., Any]) -> Callable[..., Any]:
        """No view or hook is a coroutine, and checking each one at every request is slow."""
        return func

    def dispatch_request(self) -> ResponseReturnValue:
        """The dashboard imports pictures and works out statistics, and visitors must not wait for that."""
        view = super().dispatch_request
        return in_thread(view) if is_dashboard(request) else view()


def from_here(path: str) -> str:
    """A path of ours as a relative address, which also works behind a proxy that adds a prefix."""
    return ("../" * (request.root_path + request.path)[1:].count("/") or "./") + path.removeprefix("/")


def create_app(settings: Settings | None = None) -> Flask:
    settings = settings or read_settings()
    engine = open_database(settings)
    ensure_demo_site(engine)
    app = App(__name__, static_folder=STATIC, static_url_path="/static", template_folder=TEMPLATES)
    app.config["MAX_CONTENT_LENGTH"] = _MAX_BODY_BYTES
    app.extensions["install"] = Install(
        engine, settings, ChallengeFlow(engine, settings), install_secret(engine, "clients")
    )
    if settings.trusted_proxies:
        app.wsgi_app = ProxyFix(app.wsgi_app, x_for=settings.trusted_proxies, x_proto=1)  # type: ignore[method-assign]
    app.add_template_global(from_here)
    app.before_request(_read_small_body)
    app.after_request(_add_safe_headers)
    for failure in DATABASE_FAILURES:
        app.register_error_handler(failure, _database_unavailable)
    for blueprint in (
        widget_files.blueprint,
        widget.api,
        siteverify.blueprint,
        demo.blueprint,
        study.blueprint,
        health.blueprint,
        metrics.blueprint,
    ):
        app.register_blueprint(blueprint)
    add_protection(app, engine)
    add_dashboard(app, install_secret(engine, "dashboard"))
    return app


def _read_small_body() -> None:
    if request.method == "POST" and not is_dashboard(request):
        read_body_in_time()


def _add_safe_headers(response: Response) -> Response:
    given = dict(list(response.headers))  # Asking the headers for one that they lack is slow.
    response.headers.add("X-Content-Type-Options", "nosniff")
    if "Cache-Control" not in given:
        response.headers.add("Cache-Control", "no-store")
    kind = given.get("Content-Type", "")
    if "Content-Security-Policy" not in given and kind != "application/json":
        response.headers.add("Content-Security-Policy", _POLICY)
    if kind.startswith("text/javascript"):  # Other origins load the loader and its languages.
        response.access_control_allow_origin = "*"
    return response


def _database_unavailable(error: Exception) -> tuple[Response, int, dict[str, str]]:
    current_app.logger.error("The database is unavailable: %s", cause_of(error))
    return jsonify(error=Reason.DATABASE_UNAVAILABLE), 503, {"Retry-After": "5"}
