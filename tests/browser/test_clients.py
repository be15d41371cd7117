"""The examples, with their real client libraries, against our server on another origin over TLS."""

import os
import re
import shutil
import socket
import ssl
import subprocess
import sys
from contextlib import contextmanager, suppress
from urllib.parse import parse_qsl, urlsplit

import pytest
import requests
import trustme
from playwright.sync_api import expect
from werkzeug import Response
from werkzeug.middleware.shared_data import SharedDataMiddleware

from captcha_server.challenges.sites import add_site, change_site
from tests.browser.hosts import FIELD, ROOT, Person, node_file, process, running
from tests.support.postgres import missing
from tests.support.servers import eventually


class Example(Person):
    def __init__(self, page, engine, folder, server, sitekey, secret):
        super().__init__(page, engine)
        self.folder, self.server, self.sitekey, self.secret = folder, server, sitekey, secret

    @contextmanager
    def started(self, name, *command):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]

        def is_up():
            with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                return True

        environment = os.environ | {"SSL_CERT_FILE": str(self.folder / "ca.pem"), "no_proxy": "*"}
        with process(
            *(str(part).format(port=port) for part in command), cwd=self.folder / name, env=environment
        ):
            eventually(is_up)
            yield f"http://127.0.0.1:{port}"

    def check_form(self, address, mode="checkbox"):
        """A real token is welcome once, and a forged one never."""
        self.page.goto(address)
        with self.page.expect_request(
            lambda request: request.method == "POST" and request.url == address
        ) as sent:
            if mode == "checkbox":
                self.solve()
            self.page.get_by_role("button", name="Send").click()
            if mode == "invisible":
                self.answer()
        expect(self.page.locator("body")).to_have_text("Welcome")
        fields = dict(parse_qsl(sent.value.post_data))
        forged = {name: value[::-1] if "csrf" not in name else value for name, value in fields.items()}
        for form in (fields, forged):
            assert self.page.request.post(address, form=form).text() == "Refused"

    def check_token(self, field):
        expect(self.page.locator(field)).not_to_have_value("")
        token = self.page.locator(field).input_value()
        verdicts = [
            requests.post(
                f"{self.server}/siteverify",
                {"secret": self.secret, "response": sent},
                verify=self.folder / "ca.pem",
            )
            for sent in (token[::-1], token, token)
        ]
        assert [verdict.json()["success"] for verdict in verdicts] == [False, True, False]


@pytest.fixture
def example(page, app, engine, pool, tmp_path):
    authority, tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("localhost").configure_cert(tls)
    folder = shutil.copytree(
        ROOT / "examples", tmp_path / "examples", ignore=shutil.ignore_patterns("__pycache__")
    )
    site, secret = add_site(engine, ["127.0.0.1"])
    hosts = set()
    page.context.on("request", lambda request: hosts.add(urlsplit(request.url).hostname))
    with running(app, "localhost", tls=tls) as server:
        for file in folder.glob("*/*"):
            text = file.read_text().replace("captcha.example.com", server.removeprefix("https://"))
            file.write_text(text.replace("YOUR-SITEKEY", site.sitekey).replace("YOUR-SECRET", secret))
        authority.cert_pem.write_to_path(folder / "ca.pem")
        yield Example(page, engine, folder, server, site.sitekey, secret)
    assert hosts - {None} == {"127.0.0.1", "localhost"}


def static_site(folder):
    return running(SharedDataMiddleware(Response(status=404), {"/": str(folder)}), "127.0.0.1", prefix="")


def test_plain_html(example):
    with static_site(example.folder / "html") as address:
        example.page.goto(f"{address}/index.html")
        example.solve()
        example.check_token(FIELD)


def test_flask_wtf(example):
    with example.started("flask", sys.executable, "-m", "flask", "run", "--port", "{port}") as address:
        example.check_form(f"{address}/")


def test_django_hcaptcha_recaptcha_and_turnstile(example):
    command = sys.executable, "-m", "django", "runserver", "{port}", "--settings", "settings", "--noreload"
    with example.started("django", *command) as address:
        for path in ("", "recaptcha", "invisible", "turnstile"):
            example.check_form(f"{address}/{path}", "invisible" if path == "invisible" else "checkbox")
        change_site(example.engine, example.sitekey, puzzle="auto")
        example.check_form(f"{address}/v3", "unseen")


def test_php(example):
    with example.started("php", shutil.which("php") or missing("PHP"), "-S", "127.0.0.1:{port}") as address:
        example.check_form(f"{address}/")


@contextmanager
def bundled(example, name, main, source=""):
    """Opens a page that runs `main`, after any script tag that the example's `source` asks for."""
    folder = example.folder / name
    (folder / "main.jsx").write_text(main)
    bundle = [node_file(".bin/esbuild"), "main.jsx", "--bundle", "--jsx=automatic", "--outfile=main.js"]
    subprocess.run(bundle, cwd=folder, env=os.environ | {"NODE_PATH": str(node_file(""))}, check=True)
    tags = re.findall("<script.*", (folder / source).read_text()) if source else []
    (folder / "index.html").write_text(
        f'<!doctype html>{"".join(tags)}<main></main><script src="main.js"></script>'
    )
    with static_site(folder) as address:
        example.page.goto(f"{address}/index.html")
        yield


def react(example, source, wrapper="StrictMode"):
    main = f"""
        import {{ {wrapper} }} from "react";
        import {{ createRoot }} from "react-dom/client";
        import SignUp from "./{source}";
        const root = createRoot(document.querySelector("main"));
        (window.mount = (key) => root.render(<{wrapper}><SignUp key={{key}} /></{wrapper}>))(0);
    """
    return bundled(example, "react", main, source)


@pytest.mark.parametrize("component", ["hcaptcha", "recaptcha", "turnstile"])
def test_react_passes_and_mounts_again(example, component, page):
    with react(example, f"{component}.jsx"):
        for key in (1, 2):
            expect(example.checkbox).not_to_be_checked()
            example.solve()
            example.check_token("[name=token]")
            page.evaluate("(key) => mount(key)", key)


@pytest.mark.parametrize("execution", ["render", "execute"])
def test_reacts_invisible_turnstile_opens_the_grid_from_its_hidden_container(example, execution, page):
    source = example.folder / "react/turnstile.jsx"
    props = (
        f'options={{{{ size: "invisible", execution: "{execution}" }}}} ref={{(it) => {{ window.it = it }}}}'
    )
    source.write_text(source.read_text().replace("<Turnstile", f"<Turnstile {props}"))
    with react(example, source.name):
        if execution == "execute":
            expect(page.locator("[name=cf-turnstile-response]")).to_be_attached()
            page.evaluate("it.execute()")
        example.answer()
        example.check_token("[name=token]")


def test_reacts_recaptcha_v3(example, engine, page):
    change_site(engine, example.sitekey, puzzle="auto")
    # StrictMode would unmount the provider, which then removes our script's tag and fetches Google's.
    with react(example, "recaptcha_v3.jsx", "Fragment"):
        page.get_by_role("button").click()
        example.check_token("[name=token]")


def test_vue_resets_on_an_error_but_the_message_stays(example, page):
    main = (
        'import { createApp } from "vue"; import SignUp from "./sign_up.js"; createApp(SignUp).mount("main")'
    )
    with bundled(example, "vue", main):
        page.route("**/widget/puzzle", lambda route: route.abort(), times=1)
        with page.expect_console_message(lambda message: "captcha-server: network-error" in message.text):
            example.checkbox.click()
        expect(example.frame.get_by_role("status")).to_contain_text("cannot be reached")
        example.frame.get_by_role("button", name="Try again").click()
        example.answer()
        example.check_token(FIELD)
