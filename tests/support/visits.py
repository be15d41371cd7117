"""A visitor who does what the widget does, over the widget's API."""

from itertools import count, islice

from captcha_server.challenges.proof_of_work import SOLUTIONS, ProofOfWork
from captcha_server.challenges.sites import add_site
from captcha_server.web import create_app
from tests.support.pools import right_answer


def hashes(task):
    return round(2**32 * SOLUTIONS / task["threshold"])


def solved(task):
    return {
        "puzzle": task["id"],
        "solution": list(islice(filter(ProofOfWork(**task).accepts, count()), SOLUTIONS)),
    }


class Visit:
    """`post` takes a path, a body and an address, and returns the JSON reply."""

    def __init__(self, engine, post, sitekey, secret, origin="https://example.com", address="192.0.2.1"):
        self.engine, self.post, self.secret, self.address = engine, post, secret, address
        self.asking = {"sitekey": sitekey, "origin": origin}

    @classmethod
    def to_new_site(cls, engine, app, **options):
        def post(path, body, address):
            return app.test_client().post(path, json=body, environ_base={"REMOTE_ADDR": address}).json

        site, secret = add_site(engine, ["example.com", "example.org"], **options)
        return cls(engine, post, site.sitekey, secret)

    def at(self, address):
        return Visit(self.engine, self.post, secret=self.secret, address=address, **self.asking)

    def ask(self, path, **fields):
        """A refusal is cut down to its reason."""
        reply = self.post(f"/widget/{path}", self.asking | fields, self.address)
        return {"error": reply["error"]} if "error" in reply else reply

    def work(self):
        return solved(self.ask("puzzle")["task"])

    def price(self):
        return hashes(self.ask("puzzle")["task"])

    def grid(self, **fields):
        return self.ask("challenge", **self.work(), **fields)

    def right(self, grid):
        return right_answer(self.engine, grid["category"], grid["tiles"])

    def answer(self, grid, rightly=True, **fields):
        right = self.right(grid)
        selected = right if rightly else sorted(set(range(9)) - set(right))
        return self.ask("answer", **{"challenge": grid["id"], "selected": selected} | fields)

    def token(self, history="", **fields):
        reply = self.answer(self.grid(history=history), **fields)
        return reply.get("token") or self.answer(self.grid(history=reply["history"]), **fields)["token"]

    def free_pass(self, **fields):
        """The token, or None if the visitor is to get a grid."""
        offer = self.ask("puzzle", **fields)
        return self.ask("free-pass", **solved(offer["task"]), **fields)["token"] if offer["free"] else None

    def verify(self, token, path="/siteverify", **fields):
        return self.post(path, {"secret": self.secret, "response": token} | fields, self.address)


def passes_a_challenge(engine, settings):
    app = create_app(settings)
    visit = Visit.to_new_site(engine, app)
    verdict = visit.verify(visit.token())
    app.extensions["install"].flow.counters.flush()
    return verdict["success"]
