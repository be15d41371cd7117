import http.server
import shutil
import threading
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect, sync_playwright

from captcha_server.challenges.sites import add_site
from tests.support.pictures import encoded, picture
from tests.support.pools import add_files, right_answer, stock_without_noise
from tests.support.servers import serving

HOSTILE = "<img src=x onerror=alert(1)>"


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=shutil.which("chromium") or shutil.which("google-chrome")
        )


@pytest.fixture
def page(browser):
    with browser.new_context() as context:
        page = context.new_page()
        errors = []
        page.on("pageerror", lambda error: errors.append(error))
        yield page
        assert not errors


@pytest.fixture
def server(engine):
    names = [HOSTILE, f"{HOSTILE} too"]
    add_files(engine, {f"{names[seed % 2]}/{seed}.png": encoded(picture(seed)) for seed in range(12)})
    stock_without_noise(engine)
    with serving("--no-generator") as server:
        yield server


@contextmanager
def host_page(server, body):
    """A site on another origin, whose policy admits nothing but our script and our frame."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Type", "text/html")
            policy = f"default-src 'none'; script-src {server.url}; frame-src {server.url}"
            self.send_header("Content-Security-Policy", policy)
            self.end_headers()
            self.wfile.write(f'<!doctype html><script src="{server.url}/1/api.js"></script>{body}'.encode())

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as host:
        threading.Thread(target=host.serve_forever, daemon=True).start()
        try:
            yield f"http://localhost:{host.server_port}"
        finally:
            host.shutdown()


def widget_div(sitekey):
    callbacks = 'data-callback="passed" data-expired-callback="gone"'
    return f'<div class="h-captcha" data-sitekey="{sitekey}" {callbacks}></div>'


def answer_grid(frame, engine, rightly=True, act=lambda control: control.click()):
    expect(frame.locator("body")).to_have_attribute("data-state", "choosing")
    jpegs = [image.get_attribute("src").split(",")[1] for image in frame.locator("#tiles img").all()]
    right = right_answer(engine, frame.locator("#category").text_content(), jpegs)
    for place in right if rightly else set(range(9)) - set(right):
        act(frame.get_by_role("button", name=f"Picture {place + 1}"))
    act(frame.get_by_role("button", name="Verify"))


def solve(frame, engine, act=lambda control: control.click()):
    act(frame.get_by_role("checkbox"))
    answer_grid(frame, engine, act=act)
    expect(frame.get_by_role("checkbox")).to_be_checked()


def test_a_first_run_from_nothing_to_a_verified_token(page, engine):
    """The default recipe, on the starter corpus."""
    with serving() as server:
        page.goto(f"{server.url}/demo")
        expect(page.get_by_role("progressbar")).to_be_visible()
        page.get_by_label("Your name").fill(HOSTILE)
        frame = page.frame_locator("iframe")
        frame.get_by_role("checkbox").click(timeout=600_000)

        answer_grid(frame, engine, rightly=False)
        expect(frame.get_by_role("status")).to_contain_text("not right")
        expect(page.locator("[name=h-captcha-response]")).to_have_value("")

        answer_grid(frame, engine)
        expect(page.locator("[name=h-captcha-response]")).not_to_have_value("")
        page.get_by_role("button", name="Send").click()
        expect(page.get_by_role("heading")).to_have_text("Verified")
        expect(page.locator("main")).to_contain_text(HOSTILE)
        page.reload()
        expect(page.locator("pre")).to_contain_text("already-seen-response")


def test_widgets_on_another_origin_by_keyboard_on_a_phone(page, engine, server):
    site, secret = add_site(engine, ["localhost"])
    page.set_viewport_size({"width": 320, "height": 640})
    page.clock.install()
    with host_page(server, 2 * widget_div(site.sitekey)) as address:
        page.goto(address)
        page.evaluate("window.heard = []; passed = (t) => heard.push(t); gone = () => heard.push('gone'); 0")
        solve(page.frame_locator("iframe >> nth=1"), engine, act=lambda control: control.press("Space"))
        first, second = page.locator("[name=h-captcha-response]").all()
        expect(second).not_to_have_value("")
        [token] = page.evaluate("heard")
        assert (first.input_value(), second.input_value()) == ("", token)
        assert page.evaluate("document.documentElement.scrollWidth") == 320
        verdict = server.post("/siteverify", data={"secret": secret, "response": token}).json()
        assert (verdict["success"], verdict["hostname"]) == (True, "localhost")

        page.clock.fast_forward(120_000)
        expect(second).to_have_value("")
        assert page.evaluate("heard") == [token, "gone"]


def test_explicit_rendering_reset_and_removal(page, engine, server):
    site, _ = add_site(engine, ["localhost"])
    with host_page(server, '<div id="here"></div>') as address:
        page.goto(address)
        widget = page.evaluate("(sitekey) => hcaptcha.render('here', { sitekey })", site.sitekey)
        solve(page.frame_locator("iframe"), engine)
        expect(page.locator("[name=h-captcha-response]")).not_to_have_value("")
        assert len(page.evaluate("(id) => hcaptcha.getResponse(id)", widget)) > 100
        assert page.evaluate("hcaptcha.reset(), hcaptcha.getResponse()") == ""
        expect(page.frame_locator("iframe").get_by_role("checkbox")).not_to_be_checked()
        page.evaluate("hcaptcha.remove()")
        expect(page.locator("#here")).to_be_empty()


def test_a_page_on_another_hostname_gets_no_token_even_by_lying(page, engine, server):
    site, _ = add_site(engine, ["example.com"])
    liar = f'<iframe height="600" src="{server.url}/widget/frame#sitekey={site.sitekey}&origin=https://example.com">'
    with host_page(server, f"{widget_div(site.sitekey)}{liar}</iframe>") as address:
        page.goto(address)
        honest = page.frame_locator(".h-captcha iframe")
        honest.get_by_role("checkbox").click()
        expect(honest.get_by_role("status")).to_contain_text("not for this address")

        page.evaluate("window.heard = []; addEventListener('message', (event) => heard.push(event.data))")
        lying = page.frame_locator("body > iframe")
        solve(lying, engine)
        # Messages from one frame arrive in order, so a token would have come before this.
        lying.locator("body").evaluate("() => parent.postMessage('last', '*')")
        while "last" not in (heard := page.evaluate("heard")):
            page.wait_for_timeout(50)
        assert not any("token" in message for message in heard)
