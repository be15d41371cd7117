"""A small site that uses the widget as any other would."""

from flask import Blueprint, current_app, redirect, render_template, request
from werkzeug import Client, Response

from captcha_server.challenges.gate import Gate
from captcha_server.challenges.sites import DEMO_SITEKEY


def create_blueprint(gate: Gate, secret: str) -> Blueprint:
    blueprint = Blueprint("demo", __name__)

    @blueprint.get("/")
    def home() -> Response:
        return redirect("demo")

    @blueprint.get("/demo")
    def form() -> str:
        return render_template("demo.html", sitekey=DEMO_SITEKEY, ready=gate.is_ready())

    @blueprint.post("/demo")
    def submit() -> str:
        fields = {"secret": secret, "response": request.form.get("h-captcha-response", "")}
        # In process: over a socket, a worker could wait for itself, or be steered by the Host header.
        verdict = Client(current_app.wsgi_app).post("/siteverify", data=fields).get_json()
        return render_template("demo_result.html", verdict=verdict, name=request.form.get("name", ""))

    return blueprint
