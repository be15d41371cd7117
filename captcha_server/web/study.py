"""The page that participants use. It needs no account, no cookie and no proof of work."""

import hmac
from functools import partial

import msgspec
from flask import Blueprint, Response, abort, render_template, request
from sqlalchemy import Engine

from captcha_server.challenges.visitors import client_hash
from captcha_server.db.schema import studies
from captcha_server.db.secrets import install_secret
from captcha_server.studies.design import RATING_POINTS
from captcha_server.studies.places import key_digest
from captcha_server.studies.records import Stage, Study, find_study
from captcha_server.studies.sittings import Message, advance, preview
from captcha_server.web.bodies import json_body


def preview_key(secret: str, study: Study) -> str:
    return hmac.digest(secret.encode(), f"preview {study.slug}".encode(), "sha256")[:12].hex()


def create_blueprint(engine: Engine) -> Blueprint:
    blueprint = Blueprint("study", __name__)
    client_secret = install_secret(engine, "clients")
    secret = partial(install_secret, engine, "studies")  # A restore can replace it.

    def reachable(slug: str) -> Study:
        with engine.connect() as connection:
            study = slug.isalnum() and find_study(connection, studies.c.slug == slug)
        if not study or study.stage == Stage.DRAFT:
            abort(404)
        if "preview" in request.args and not hmac.compare_digest(
            request.args["preview"].encode(), preview_key(secret(), study).encode()
        ):
            abort(404)
        return study

    @blueprint.get("/study/<slug>")
    def page(slug: str) -> str:
        return render_template("study.html", design=reachable(slug).design, points=RATING_POINTS)

    @blueprint.post("/study/<slug>")
    def step(slug: str) -> Response:
        study, message = reachable(slug), json_body(request, Message)
        if "preview" in request.args:
            screen = preview(engine, study, message)
        else:
            digest = key_digest(secret(), study, message.key, message.platform[0])
            screen = advance(
                engine, study, digest, client_hash(client_secret, request.remote_addr or ""), message
            )
        return Response(msgspec.json.encode(screen), mimetype="application/json")

    return blueprint
