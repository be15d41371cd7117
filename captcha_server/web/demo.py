"""A small site that uses the widget as any other would. It is public, so it shows scenes of its own."""

from flask import Blueprint, jsonify, redirect, render_template, request
from werkzeug import Response

from captcha_server.challenges.refusals import RefusedError
from captcha_server.challenges.sites import DEMO_SITE, demo_secret
from captcha_server.db.schema import Corpus
from captcha_server.web.health import generator_progress
from captcha_server.web.install import install
from captcha_server.web.protocols import HCAPTCHA
from captcha_server.web.siteverify import refusal_reply, success_reply

blueprint = Blueprint("demo", __name__)


@blueprint.get("/")
def home() -> Response:
    return redirect("demo")


@blueprint.get("/demo")
def form() -> str:
    return render_template("demo.html", sitekey=DEMO_SITE.sitekey, ready=install.flow.has_pictures(DEMO_SITE))


@blueprint.get("/demo/progress")
def progress() -> Response:
    return jsonify(ready=install.flow.has_pictures(DEMO_SITE), **generator_progress(Corpus.DEMO))


@blueprint.post("/demo")
def submit() -> str:
    try:
        token = install.flow.verify(demo_secret(install.engine), request.form.get("h-captcha-response", ""))
        verdict = success_reply(token, HCAPTCHA)
    except RefusedError as error:
        verdict = refusal_reply(error.reason, HCAPTCHA)
    return render_template("demo_result.html", verdict=verdict, name=request.form.get("name", ""))
