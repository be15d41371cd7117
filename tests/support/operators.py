"""A signed-in operator, over HTTP."""

import html
import re

from argon2 import PasswordHasher
from markupsafe import Markup

from captcha_server.audit.records import store_report
from captcha_server.audit.report import Rate, Report, Result
from captcha_server.operations.accounts import add_user

PASSWORD = "correct horse battery"


def add_operator(engine, name="ada"):
    add_user(engine, name, PasswordHasher(time_cost=1, memory_cost=64).hash(PASSWORD))


class Operator:
    def __init__(self, app, address="192.0.2.1"):
        self.client = app.test_client()
        self.client.environ_base["REMOTE_ADDR"] = address

    def get(self, path, status=200):
        reply = self.client.get(f"/admin/{path}")
        assert reply.status_code == status, reply.text
        return reply.text

    def token(self):
        return re.search(r'name="csrf_token" value="(.*?)"', self.get("sign-in"))[1]

    def post(self, path, status=303, **fields):
        reply = self.client.post(f"/admin/{path}", data={"csrf_token": self.token()} | fields)
        assert reply.status_code == status, reply.text
        return reply

    def hidden_fields(self, path, button):
        """What a browser would send besides the visible fields, from the form that has this button."""
        forms = re.findall(r"<form.*?</form>", self.get(path), re.DOTALL)
        [form] = [form for form in forms if f">{button}</button>" in form]
        found = re.findall(r'type="hidden" name="(.*?)" value="(.*?)"', form)
        return {name: html.unescape(value) for name, value in found}

    def sign_in(self, name="ada", password=PASSWORD, status=303):
        self.post("sign-in", status, name=name, password=password)
        return self


def refusal(reply, name):
    """The message beside a field."""
    return re.search(rf'id="about-{name}" class="error">(.*?)<', reply.text)[1]


def record_audit(engine, supply, rate, recipe_id=1, fine_tuned=None):
    """Store an audit in which the best solver that anyone can download passed this share of grids."""
    rates = {"off-the-shelf": rate / 2, "adaptive": rate, "trained": 0.9, "fine-tuned": fine_tuned}
    results = [
        Result(name, "", Rate(r, r / 2, min(1, 2 * r)), {}) for name, r in rates.items() if r is not None
    ]
    sizes = {"sources": 120, "in_service": 120, "questions": 2, "grids": 1000}
    measures = {"guessing": 0.002, "clarity": 20, "least_clarity": 18, "colour_noise": 1}
    report = Report(
        recipe="", corpus=supply.corpus, solvers=results, models=[], memory=[], **sizes, **measures
    )
    with engine.connect() as connection:
        store_report(engine, recipe_id, report, supply.fingerprint(connection))


def words_of(page):
    """A page's text as a person reads it."""
    return Markup(page).striptags()
