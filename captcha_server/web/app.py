from flask import Flask, Response, jsonify
from werkzeug.middleware.dispatcher import DispatcherMiddleware
from werkzeug.middleware.proxy_fix import ProxyFix

from captcha_server.challenges.gate import Gate
from captcha_server.challenges.refusals import Reason
from captcha_server.challenges.sites import ensure_demo_site
from captcha_server.db import open_database
from captcha_server.errors import cause_of
from captcha_server.resources import STATIC, TEMPLATES
from captcha_server.settings import Settings, read_settings
from captcha_server.web import demo, health, metrics, siteverify, study, widget
from captcha_server.web.admin import create_dashboard
from captcha_server.web.api import DATABASE_FAILURES, MAX_BODY_BYTES, Api

_POLICY = (
    "default-src 'self'; script-src 'self' 'wasm-unsafe-eval'; img-src 'self' data:; "
    "base-uri 'none'; form-action 'self'"
)


def create_app(settings: Settings | None = None) -> Flask:
    settings = settings or read_settings()
    engine = open_database(settings)
    app = Flask(__name__, static_folder=STATIC, static_url_path="/static", template_folder=TEMPLATES)
    app.config["MAX_CONTENT_LENGTH"] = MAX_BODY_BYTES
    gate = app.extensions["gate"] = Gate(engine, settings)
    pages = DispatcherMiddleware(app.wsgi_app, {"/admin": create_dashboard(engine, settings)})
    endpoints = widget.create_endpoints(gate, settings) | siteverify.create_endpoints(
        gate.tokens, settings.test_keys
    )
    quick = endpoints.keys() - {"/widget/proof-answer"}  # That one computes Argon2.
    app.extensions["quick_paths"] = quick if engine.dialect.name == "sqlite" else set()
    whole, proxies = Api(endpoints, gate.ledger, pages), settings.trusted_proxies
    app.wsgi_app = ProxyFix(whole, x_for=proxies, x_proto=1) if proxies else whole  # type: ignore[method-assign]
    app.register_blueprint(widget.blueprint)
    app.register_blueprint(health.create_blueprint(gate, engine, settings))
    app.register_blueprint(metrics.create_blueprint(engine, settings))
    app.register_blueprint(study.create_blueprint(engine))
    app.register_blueprint(demo.create_blueprint(gate, ensure_demo_site(engine)))

    @app.after_request
    def add_safe_headers(response: Response) -> Response:
        response.headers.setdefault("Cache-Control", "no-store")
        response.headers["Content-Security-Policy"] = _POLICY
        response.headers["X-Content-Type-Options"] = "nosniff"
        if response.mimetype == "text/javascript":  # Other origins load the loader and its languages.
            response.access_control_allow_origin = "*"
        return response

    def database_unavailable(error: Exception) -> tuple[Response, int, dict[str, str]]:
        app.logger.error("The database is unavailable: %s", cause_of(error))
        return jsonify(error=Reason.DATABASE_UNAVAILABLE), 503, {"Retry-After": "5"}

    for failure in DATABASE_FAILURES:
        app.register_error_handler(failure, database_unavailable)
    return app
