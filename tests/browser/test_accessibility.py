import json
import re

import pytest
from playwright.sync_api import expect

from captcha_server.challenges.sites import change_site
from captcha_server.resources import STATIC
from captcha_server.web import demo
from tests.browser.hosts import HOSTILE, axe_findings


@pytest.mark.settings(proof_hashes=8, proof_seconds=600)
@pytest.mark.parametrize("options", ['data-theme="light"', 'data-theme="dark" data-hl="ar"'])
def test_axe_finds_nothing_in_any_state(host, page, engine, options):
    def check(state=None):
        if state:
            host.sees(state)
        inner = [page.locator("iframe").element_handle().content_frame()] if state else []
        for frame in inner if state not in (None, "loading") else [page.main_frame, *inner]:
            assert axe_findings(frame) == [], state

    def press(control, route=None, reply=None):
        page.unroute_all()
        if route:
            page.route(f"**/widget/{route}", reply)
        host.frame.locator(f"#{control}").click()

    change_site(engine, host.sitekey, difficulty="easy")  # This tour abandons several grids.
    page.clock.install()
    host.open(host.widget(f'{options} data-retry="never"'))
    expect(host.checkbox).to_be_visible()
    check()
    held = []
    page.route("**/widget/puzzle", lambda route: held.append(route))
    host.checkbox.click()
    expect(host.frame.locator("body")).to_have_attribute("data-state", "loading")
    check()
    while not held:
        page.wait_for_timeout(20)
    held.pop().abort()
    check("offline")
    press("retry", "puzzle", lambda route: held.append(route))
    check("loading")
    held.pop().fulfill(status=503, json={"error": "pool-empty", "preparing": True})
    check("preparing")
    press("retry", "puzzle", lambda route: route.fulfill(status=503, json={"error": "pool-empty"}))
    check("empty")
    press("retry", "puzzle", lambda route: route.fulfill(status=502, body="Bad gateway"))
    check("busy")
    press("retry")
    host.frame.locator("#tiles button").first.click()
    check("choosing")
    page.clock.fast_forward(180_000)
    check("expired")
    press("no-pictures")
    check("proving")
    press("pictures")
    host.sees("choosing")
    press("no-pictures", "proof", lambda route: route.fulfill(status=429, json={"error": "quota-spent"}))
    check("spent")
    press("pictures", "answer", lambda route: held.append(route))
    host.answer()
    check("checking")
    held.pop().fulfill(status=403, json={"error": "invalid-sitekey"})
    check("broken")
    press("close")
    host.solve()
    check()
    page.clock.fast_forward(120_000)
    check()


def test_keyboard_alone_at_200_percent_zoom_with_reduced_motion(host, page):
    page.set_viewport_size({"width": 320, "height": 256})  # A small window at 200%, or a large one at 400%.
    page.emulate_media(reduced_motion="reduce")
    host.open()
    expect(host.checkbox).to_be_visible()
    page.keyboard.press("Tab")
    expect(host.checkbox).to_have_css("outline-style", "solid")
    page.keyboard.press("Space")
    host.sees("choosing")
    expect(host.frame.get_by_role("heading")).to_be_focused()
    assert host.checkbox.evaluate("box => getComputedStyle(box, '::before').animationName") == "none"
    # Chromium never acknowledges a key release sent to a frame that is closing, and `press` waits for ever.
    page.keyboard.down("Escape")
    expect(host.checkbox).to_be_focused()
    page.keyboard.up("Escape")

    page.keyboard.press("Space")
    right = host.right_places()
    expect(host.frame.get_by_role("heading")).to_be_focused()
    for place, name in enumerate(
        [
            "Close",
            *(f"Picture {n}" for n in range(1, 10)),
            "New pictures",
            "Check without pictures",
            "Verify",
        ],
        -1,
    ):
        page.keyboard.press("Tab")
        control = host.frame.get_by_role("button", name=name)
        expect(control).to_be_focused()
        expect(control).to_be_in_viewport()
        expect(control).to_have_css("outline-style", "solid")
        if place in right:
            page.keyboard.press("Space")
    assert host.frame.locator("html").evaluate("root => root.scrollWidth <= root.clientWidth")
    page.keyboard.down("Enter")
    expect(host.checkbox).to_be_checked()
    expect(host.checkbox).to_be_focused()
    expect(host.checkbox).to_have_accessible_name("I am human")
    expect(page.get_by_role("status")).to_have_text("Verified")


def test_the_automatic_theme_follows_the_device(host, page):
    host.open(host.widget('data-theme="auto"'))
    for scheme, colour in (("dark", "rgb(27, 32, 41)"), ("light", "rgb(255, 255, 255)")):
        page.emulate_media(color_scheme=scheme)
        expect(host.checkbox).to_have_css("background-color", colour)
        host.checkbox.click()
        expect(host.frame.locator("main")).to_have_css("background-color", colour)
        page.evaluate("hcaptcha.close()")


def test_a_right_to_left_language_loads_on_demand_with_its_category_names(host, page, cli):
    for category in (HOSTILE, f"{HOSTILE} too"):
        cli("corpus", "translate", category, "he=כלב")
    loaded = set()
    page.on("request", lambda request: loaded.update(re.findall(r"languages/(\w+)", request.url)))
    host.open(query="hl=iw-IL")
    expect(host.checkbox).to_have_css("direction", "rtl")
    host.checkbox.click()
    expect(host.frame.locator("#category[lang=he]")).to_have_text("כלב")
    expect(host.frame.locator("main")).to_have_css("direction", "rtl")
    assert loaded == {"he"}


def test_every_language_has_every_word():
    languages = {
        file.stem: json.loads(re.search(r"export default (.*);", file.read_text(), re.S)[1])
        for file in (STATIC / "languages").iterdir()
    }
    loader = (STATIC / "loader/language.js").read_text()
    assert sorted(languages) == re.search(r'LANGUAGES = "(.*?)"', loader)[1].split()
    assert sorted(demo.LANGUAGES) == sorted(languages)
    needed = {*languages.pop("en"), *re.findall(r"(\w+): ", re.search(r"ENGLISH = (.*?);", loader, re.S)[1])}
    for code, words in languages.items():
        assert (set(words) - {"direction"}, words["language"]) == (needed, code)
