"""The page that participants use. It needs no account, no cookie and no proof of work."""

import hmac

from flask import Blueprint, Response, abort, render_template, request

from captcha_server.db.secrets import install_secret
from captcha_server.db.study_tables import studies
from captcha_server.studies.design import RATING_POINTS
from captcha_server.studies.participation import Message, advance, preview
from captcha_server.studies.records import Stage, Study, find_study
from captcha_server.studies.slots import key_digest
from captcha_server.web.api import json_body, json_reply
from captcha_server.web.install import install

blueprint = Blueprint("study", __name__)


@blueprint.get("/study/<slug>")
def page(slug: str) -> str:
    return render_template("study.html", design=_reachable(slug).design, points=RATING_POINTS)


@blueprint.post("/study/<slug>")
def step(slug: str) -> Response:
    study, message = _reachable(slug), json_body(Message)
    if "preview" in request.args:
        return json_reply(preview(install.engine, study, message))
    digest = key_digest(_secret(), study, message.key, message.platform[0])
    return json_reply(advance(install.engine, study, digest, install.client(), message))


def preview_key(study: Study) -> str:
    return hmac.digest(_secret().encode(), f"preview {study.slug}".encode(), "sha256")[:12].hex()


def _secret() -> str:
    return install_secret(install.engine, "studies")  # Read each time, since a restore can replace it.


def _reachable(slug: str) -> Study:
    with install.engine.connect() as connection:
        study = slug.isalnum() and find_study(connection, studies.c.slug == slug)
    if not study or study.stage == Stage.DRAFT:
        abort(404)
    given = request.args.get("preview")
    if given is not None and not hmac.compare_digest(given.encode(), preview_key(study).encode()):
        abort(404)
    return study
