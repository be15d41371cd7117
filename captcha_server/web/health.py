"""The probes that load balancers and `doctor` send."""

import hmac

from flask import Blueprint, Response, abort, jsonify, request
from sqlalchemy import func, select

from captcha_server.balance import MIN_PAIRS
from captcha_server.challenges.sites import ANY_SITE
from captcha_server.corpus.categories import in_corpus
from captcha_server.db.schema import Corpus, recipes, sources, tiles
from captcha_server.db.secrets import install_secret
from captcha_server.tasks.presence import running_generators
from captcha_server.web.install import install

blueprint = Blueprint("health", __name__)


@blueprint.get("/healthz")
def alive() -> Response:
    return jsonify(alive=True)


@blueprint.get("/readyz")
def ready() -> Response | tuple[Response, int, dict[str, str]]:
    if not install.flow.has_pictures(ANY_SITE):
        return jsonify(ready=False, **generator_progress()), 503, {"Retry-After": "5"}
    install.flow.probe_database()
    return jsonify(ready=True)


@blueprint.get("/healthz/proxies")
def proxies() -> Response:
    """How a request from `doctor` looks once it has passed the operator's proxies."""
    given, key = request.args.get("key", ""), install_secret(install.engine, "doctor")
    if not hmac.compare_digest(given.encode(), key.encode()):
        abort(404)
    forwarded = list(request.access_route) if "X-Forwarded-For" in request.headers else []
    return jsonify(forwarded=forwarded, trusted=install.settings.trusted_proxies, secure=request.is_secure)


def generator_progress(corpus: Corpus | None = None) -> dict[str, int]:
    """These pages are public, so they say only whether there is an error: its text can hold paths."""
    made = select(func.count()).select_from(tiles.join(sources))
    with install.engine.connect() as connection:
        return {
            "tiles": connection.execute(made.where(in_corpus(corpus)) if corpus else made).scalar_one(),
            "needed": 2 * MIN_PAIRS,
            "generator_running": bool(running_generators(connection)),
            "generator_failing": bool(connection.scalar(select(func.count(recipes.c.fault)))),
        }
