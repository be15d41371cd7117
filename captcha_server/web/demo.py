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

LANGUAGES = {
    "en": "English",
    "de": "Deutsch",
    "es": "Español",
    "fr": "Français",
    "it": "Italiano",
    "pt": "Português",
    "tr": "Türkçe",
    "ru": "Русский",
    "ar": "العربية",
    "he": "עברית",
    "hi": "हिन्दी",
    "ja": "日本語",
    "ko": "한국어",
    "zh": "中文",
}
_OPTIONS = {
    "language": LANGUAGES,
    "theme": {"light": "Light", "dark": "Dark", "auto": "As the device"},
    "size": {"normal": "Normal", "compact": "Compact", "flexible": "Flexible"},
    "mode": {"checkbox": "Checkbox", "invisible": "Invisible"},
}

blueprint = Blueprint("demo", __name__)


def _page(verdict: object = None) -> str:
    """Each option is as the visitor chose it, or else the browser's language or the first on its list."""
    chosen = {name: next(iter(values)) for name, values in _OPTIONS.items()}
    spoken = (tag.partition("-")[0] for tag in request.accept_languages.values())
    chosen["language"] = next((code for code in spoken if code in LANGUAGES), "en")
    chosen |= {name: value for name, value in request.values.items() if value in _OPTIONS.get(name, ())}
    return render_template(
        "demo.html",
        sitekey=DEMO_SITE.sitekey,
        ready=install.flow.has_pictures(DEMO_SITE),
        options=_OPTIONS,
        chosen=chosen,
        name=request.form.get("name", ""),
        verdict=verdict,
    )


@blueprint.get("/")
def home() -> Response:
    return redirect("demo")


@blueprint.get("/demo")
def form() -> str:
    return _page()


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
    return _page(verdict)
