import hmac

from flask import Blueprint, Response, abort, jsonify, request
from sqlalchemy import Engine, func, select

from captcha_server.balance import MIN_PAIRS
from captcha_server.challenges.gate import Gate
from captcha_server.db.schema import recipes, tiles
from captcha_server.db.secrets import install_secret
from captcha_server.settings import Settings


def create_blueprint(gate: Gate, engine: Engine, settings: Settings) -> Blueprint:
    blueprint = Blueprint("health", __name__)

    @blueprint.get("/healthz")
    def alive() -> Response:
        return jsonify(alive=True)

    @blueprint.get("/readyz")
    def ready() -> Response | tuple[Response, int, dict[str, str]]:
        if gate.is_ready():
            return jsonify(ready=True)
        with engine.connect() as connection:
            made = connection.scalar(select(func.count()).select_from(tiles))
            # Only whether there is an error: its text can hold paths, and this page is public.
            failing = bool(connection.scalar(select(func.count(recipes.c.fault))))
        progress = jsonify(ready=False, tiles=made, needed=2 * MIN_PAIRS, generator_failing=failing)
        return progress, 503, {"Retry-After": "5"}

    @blueprint.get("/healthz/proxies")
    def proxies() -> Response:
        """How a request from `doctor` looks once it has passed the operator's proxies."""
        if not hmac.compare_digest(
            request.args.get("key", "").encode(), install_secret(engine, "doctor").encode()
        ):
            abort(404)
        forwarded = request.access_route if "X-Forwarded-For" in request.headers else []
        return jsonify(forwarded=list(forwarded), trusted=settings.trusted_proxies, secure=request.is_secure)

    return blueprint
