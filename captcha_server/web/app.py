from flask import Flask, Response, jsonify
from sqlalchemy.exc import OperationalError
from werkzeug.middleware.dispatcher import DispatcherMiddleware
from werkzeug.middleware.proxy_fix import ProxyFix

from captcha_server.challenges.gate import Gate
from captcha_server.challenges.sites import ensure_demo_site
from captcha_server.db import open_database
from captcha_server.resources import STATIC, TEMPLATES
from captcha_server.settings import Settings, read_settings
from captcha_server.web import demo, health, siteverify, study, widget
from captcha_server.web.admin import create_dashboard

MAX_BODY_BYTES = 16 * 1024
_POLICY = (
    "default-src 'self'; script-src 'self' 'wasm-unsafe-eval'; img-src 'self' data:; "
    "base-uri 'none'; form-action 'self'"
)


def create_app(settings: Settings | None = None) -> Flask:
    settings = settings or read_settings()
    engine = open_database(settings)
    app = Flask(__name__, static_folder=STATIC, static_url_path="/static", template_folder=TEMPLATES)
    app.config["MAX_CONTENT_LENGTH"] = MAX_BODY_BYTES
    mounted = DispatcherMiddleware(app.wsgi_app, {"/admin": create_dashboard(engine, settings)})
    proxies = settings.trusted_proxies
    app.wsgi_app = ProxyFix(mounted, x_for=proxies, x_proto=1) if proxies else mounted  # type: ignore[method-assign]
    gate = app.extensions["gate"] = Gate(engine, settings)
    app.register_blueprint(widget.create_blueprint(gate, settings))
    app.register_blueprint(siteverify.create_blueprint(gate.tokens, settings.test_keys))
    app.register_blueprint(health.create_blueprint(gate, engine))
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

    @app.errorhandler(OperationalError)
    def database_unavailable(error: OperationalError) -> tuple[Response, int, dict[str, str]]:
        app.logger.error("The database is unavailable: %s", error.orig)
        return jsonify(error="database-unavailable"), 503, {"Retry-After": "5"}

    return app
