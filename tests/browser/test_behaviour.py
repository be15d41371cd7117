"""Every page here has a strict CSP, is on plain HTTP, and reaches the server under a sub-path."""

import json
from urllib.parse import quote, urlsplit

import pytest
from playwright.sync_api import expect

from captcha_server.challenges.sites import add_site, change_site
from tests.browser.hosts import FIELD, HOSTILE


def test_one_tag_one_class_and_a_callback_suffice_with_no_cookie_and_no_third_party(host, page):
    requested = []
    page.context.on("request", lambda request: requested.append(request.url))
    host.open()
    host.checkbox.click()
    host.answer(rightly=False)
    expect(host.frame.get_by_role("status")).to_contain_text("not right")
    expect(host.frame.locator("#category")).to_contain_text(HOSTILE)
    assert host.frame.locator("body").evaluate("() => typeof crypto.subtle") == "undefined"
    host.answer()
    [[token]] = host.hears("passed")
    assert (host.verdict(token)["hostname"], page.locator(FIELD).input_value()) == ("site.test", token)
    assert host.verdict(token)["error-codes"] == ["already-seen-response"]  # As in a wizard's second check.
    assert not page.context.cookies()
    assert {urlsplit(url).hostname for url in requested} - {None} == {"site.test", "captcha.test"}
    assert not any("argon2" in url for url in requested)


def test_several_widgets_keep_their_own_options_state_and_ids(host, page):
    tag = f'<script src="{host.server}/1/api.js"></script>'
    host.open(host.widget() + tag + host.widget('data-hl="de" data-size="compact" data-callback="onopened"'))
    expect(host.checkbox).to_have_text(["I am human", "Ich bin ein Mensch"])
    host.solve(host.checkbox.last)
    [[token]] = host.hears("opened")
    assert [field.input_value() for field in page.locator(FIELD).all()] == ["", token]
    assert not host.heard("passed")
    ids = page.locator("[id]").evaluate_all("all => all.map(element => element.id)")
    assert len(ids) == len(set(ids)) == 4


def test_expiry_is_timed_from_the_solve_whatever_the_devices_date(host, page):
    page.clock.install(time="1999-01-01")
    host.open()
    page.clock.fast_forward(3_600_000)
    host.solve()
    page.clock.set_system_time("2099-01-01")
    page.clock.fast_forward(100_000)
    expect(page.locator(FIELD)).not_to_have_value("")
    page.clock.fast_forward(20_000)
    expect(page.locator(FIELD)).to_have_value("")
    expect(page.get_by_role("status")).to_contain_text("Expired")
    assert host.heard("expired") == [[]]
    host.solve()


def test_a_removed_widget_stops_its_timers_and_requests_and_can_be_mounted_again(host, page):
    page.clock.install()
    host.open()
    host.solve()
    page.evaluate("hcaptcha.remove()")
    expect(page.locator(".h-captcha")).to_be_empty()
    page.clock.fast_forward(200_000)
    assert not host.heard("expired")
    for unmount in ("hcaptcha.remove()", "document.querySelector('.h-captcha').replaceChildren()"):
        page.evaluate("hcaptcha.render(document.querySelector('.h-captcha'))")
        host.checkbox.click()
        host.sees("choosing")
        page.evaluate(unmount)
        expect(page.locator("iframe, dialog")).to_have_count(0)


def test_a_reply_that_comes_after_a_reset_is_dropped(host, page):
    held = []
    page.route("**/widget/answer", lambda route: held.append((route, route.request.post_data)))
    host.open()
    host.checkbox.click()
    host.answer()
    while not held:
        page.wait_for_timeout(20)
    [(route, body)] = held
    reply = host.app.test_client().post("/widget/answer", data=body).json
    assert "token" in reply, reply
    page.evaluate("hcaptcha.reset()")  # Only now: removing the frame may let the held request through.
    route.fulfill(json=reply)
    page.unroute("**/widget/answer")
    expect(host.checkbox).not_to_be_checked()
    host.solve()
    assert [token == reply["token"] for [token] in host.heard("passed")] == [False]


def test_a_strict_site_asks_for_two_grids(host, engine):
    change_site(engine, host.sitekey, difficulty="strict")
    host.open()
    host.checkbox.click()
    expect(host.frame.locator("#verify")).to_have_text("Next")
    host.answer()
    expect(host.frame.get_by_role("status")).to_contain_text("One more")
    host.answer()
    assert host.verdict(host.hears("passed")[0][0])["success"]


@pytest.mark.settings(proof_hashes=16, proof_seconds=1)
def test_the_route_without_pictures_passes_and_when_off_gives_way_to_the_sites_contact(host, page, engine):
    host.open()
    host.checkbox.click()
    host.frame.get_by_role("button", name="Check without pictures").click()
    assert host.verdict(host.hears("passed")[0][0])["route"] == "proof"
    change_site(engine, host.sitekey, proof_route=False)
    page.evaluate("hcaptcha.reset()")
    host.checkbox.click()
    host.sees("choosing")
    expect(host.frame.get_by_role("link")).to_have_attribute("href", "https://site.test/contact")
    expect(host.frame.get_by_role("button", name="Check without pictures")).to_have_count(0)
    expect(host.frame.get_by_role("heading")).not_to_contain_text("without pictures")


def test_the_hosts_styles_cannot_break_it_and_nothing_shifts(host, page):
    hostile = """<style>
        .h-captcha *, body > div, iframe, dialog, textarea {
            display: inline !important; font-size: 60px !important;
        }
        .h-captcha > div, body > div, button {
            visibility: hidden !important; pointer-events: none !important;
        }
        main { transform: scale(1); overflow: hidden; --captcha-accent: rgb(200, 0, 100) }
    </style>"""
    page.set_viewport_size({"width": 320, "height": 568})
    host.open(f"{hostile}{host.widget()}<p id=after>After</p>", strict=False)
    expect(host.checkbox).to_be_visible()
    place = page.locator("#after").bounding_box()
    host.checkbox.click()
    host.sees("choosing")
    card, tile = (
        host.frame.locator("main").bounding_box(),
        host.frame.locator("#tiles img").first.bounding_box(),
    )
    assert (card["x"], card["width"]) == (0, 320)
    assert 0 <= card["y"] < card["y"] + card["height"] <= 568
    assert tile["width"] >= 100
    expect(host.frame.locator("#verify")).to_have_css("background-color", "rgb(200, 0, 100)")
    assert page.locator("#after").bounding_box() == place
    host.answer()
    expect(host.checkbox).to_be_checked()
    assert page.locator("#after").bounding_box() == place
    assert page.evaluate("document.documentElement.scrollWidth") == 320


def test_a_page_on_another_hostname_gets_no_token_even_by_lying(host, page, engine):
    host.sitekey = add_site(engine, ["example.com"])[0].sitekey
    host.open()
    host.checkbox.click()
    host.sees("broken")
    assert host.hears("failed") == [["hostname-not-allowed"]]

    claim = {
        "asking": {"sitekey": host.sitekey, "origin": "https://example.com"},
        "language": "en",
        "wish": "en",
        "look": [],
    }
    host.open(f'<iframe height="600" src="{host.server}/widget/frame#{quote(json.dumps(claim))}"></iframe>')
    page.evaluate(
        "addEventListener('message', ({ data }) => heard.push([data === 'last' ? data : 'message', data]))"
    )
    with page.expect_response("**/widget/answer") as answered:
        host.answer()
    assert answered.value.json()["token"]
    # Messages from one frame arrive in order, so a token would have come before this.
    host.frame.locator("body").evaluate("() => setTimeout(() => parent.postMessage('last', '*'), 200)")
    host.hears("last")
    assert not any("token" in message for [message] in host.heard("message"))
