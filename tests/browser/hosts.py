"""A site on one origin, our server under a sub-path on another, and a person who can see the answers."""

import logging
import subprocess
import threading
from contextlib import contextmanager
from pathlib import Path

from playwright.sync_api import expect
from werkzeug import Response
from werkzeug.exceptions import NotFound
from werkzeug.serving import make_server

from tests.support.pools import right_answer
from tests.support.postgres import missing

FIELD = "[name=h-captcha-response]"
HOSTILE = "<img src=x onerror=alert(1)>"
ROOT = Path(__file__).parents[2]
SCRIPTS = {"hcaptcha": "/1/api.js", "grecaptcha": "/recaptcha/api.js", "turnstile": "/turnstile/v0/api.js"}
LISTENERS = """
    window.heard = [];
    for (const name of ["passed", "expired", "failed", "opened", "closed", "timedOut", "loaded"]) {
        window[`on${name}`] = (...values) => heard.push([name, ...values]);
    }
"""

logging.getLogger("werkzeug").setLevel(logging.ERROR)


def node_file(path):
    file = ROOT / "node_modules" / path
    return file if file.exists() else missing(f"node_modules/{path}")


@contextmanager
def running(app, hostname, prefix="/behind/proxy", tls=None):
    """Like a reverse proxy, it strips the prefix and tells the application nothing of it."""

    def proxied(environ, start_response):
        path = environ["PATH_INFO"]
        chosen = app if path.startswith(prefix) else NotFound()
        return chosen(environ | {"PATH_INFO": path.removeprefix(prefix)}, start_response)

    server = make_server("127.0.0.1", 0, proxied, threaded=True, ssl_context=tls)
    threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
    try:
        yield f"{'https' if tls else 'http'}://{hostname}:{server.port}{prefix}"
    finally:
        server.shutdown()


@contextmanager
def process(*command, **options):
    with subprocess.Popen([str(part) for part in command], **options) as child:
        try:
            yield child
        finally:
            child.kill()


class Person:
    def __init__(self, page, engine):
        self.page, self.engine = page, engine
        self.frame, self.checkbox = page.frame_locator("iframe"), page.get_by_role("checkbox")

    def sees(self, state):
        expect(self.frame.locator("body")).to_have_attribute("data-state", state)
        expect(self.frame.locator("main")).to_be_visible()

    def right_places(self):
        self.sees("choosing")
        sources = self.frame.locator("#tiles img").evaluate_all("images => images.map(image => image.src)")
        category = self.frame.locator("#category").text_content()
        category = category.removesuffix(" in front")
        return right_answer(self.engine, category, [source.split(",")[1] for source in sources])

    def select(self, rightly=True):
        right = self.right_places()
        # Of a grid that is all right answers, a wrong choice leaves one out.
        for place in right if rightly else set(range(9)) - set(right) or right[1:]:
            self.frame.locator("#tiles button").nth(place).dispatch_event("click")

    def answer(self, rightly=True):
        self.select(rightly)
        self.frame.locator("#verify").click()

    def look_in(self, frame):
        self.frame, self.checkbox = frame.frame_locator("iframe"), frame.get_by_role("checkbox")

    def solve(self, checkbox=None):
        (checkbox or self.checkbox).click()
        self.answer()
        expect(checkbox or self.checkbox).to_be_checked()


class Site:
    """A site's pages and its backend. A strict policy admits our script and our frame, and nothing else."""

    def __init__(self, app, server, sitekey, secret):
        self.app, self.server, self.sitekey, self.secret = app, server, sitekey, secret
        self.strict, self.headers, self.other_pages = True, {}, {}

    def serve(self, environ, start_response):
        origin = self.server.removesuffix("/behind/proxy")
        policy = (
            f"default-src 'none'; script-src {origin}; frame-src {origin}; require-trusted-types-for 'script'"
        )
        headers = {"Content-Security-Policy": policy} if self.strict else {}
        if (path := environ["PATH_INFO"]).startswith("/node_modules/"):
            reply = Response(
                node_file(path.removeprefix("/node_modules/")).read_bytes(), mimetype="text/javascript"
            )
        else:
            reply = Response(
                self.other_pages.get(path, self.html), headers=headers | self.headers, mimetype="text/html"
            )
        return reply(environ, start_response)

    def widget(self, attributes="", kind="h-captcha", tag="div"):
        callbacks = (
            'data-callback="onpassed" data-expired-callback="onexpired" data-error-callback="onfailed"'
        )
        return f'<{tag} {attributes} class="{kind}" data-sitekey="{self.sitekey}" {callbacks}></{tag}>'

    def document(self, body=None, api="hcaptcha", query="onload=onloaded", loading="crossorigin", head=""):
        script = f'<script src="{self.server}{SCRIPTS[api]}?{query}" {loading}></script>' if api else ""
        start = "<!doctype html><html lang=en><title>A</title><meta name=viewport content=width=device-width>"
        return f"{start}{head}{script}<main><h1>Site</h1>{self.widget() if body is None else body}</main>"

    def verdict(self, token, path="/siteverify"):
        return self.app.test_client().post(path, data={"secret": self.secret, "response": token}).json


class Host(Person, Site):
    """A person at a site, whose page notes each callback."""

    def __init__(self, page, engine, *site):
        Person.__init__(self, page, engine)
        Site.__init__(self, *site)
        page.add_init_script(LISTENERS)

    def open(self, *parts, strict=True, **options):
        self.html, self.strict = self.document(*parts, **options), strict
        self.page.goto(self.address)

    def heard(self, name):
        return [values for event, *values in self.page.evaluate("heard") if event == name]

    def hears(self, name):
        for _ in range(600):
            if values := self.heard(name):
                return values
            self.page.wait_for_timeout(50)
        raise AssertionError(f"{name} was never called")


_RUN_AXE = """async () => {
    const rules = { "target-size": { enabled: true } };
    const { violations, passes } = await axe.run({ iframes: false, rules });
    return passes.length ? violations.map(({ id, nodes }) => [id, nodes[0].html]) : "nothing was checked";
}"""


def axe_findings(frame):
    if not frame.evaluate("'axe' in window"):
        frame.evaluate(node_file("axe-core/axe.min.js").read_text())
    return frame.evaluate(_RUN_AXE)
