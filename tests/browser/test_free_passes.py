"""Tokens with no grid, on sites whose puzzle is `auto`."""

import pytest
from playwright.sync_api import expect

from captcha_server.challenges.sites import change_site
from captcha_server.web.protocols import RECAPTCHA

OPENED = 'data-open-callback="onopened"'


@pytest.fixture
def host(host, engine):
    change_site(engine, host.sitekey, puzzle="auto")
    return host


def route(host):
    return host.verdict(host.hears("passed")[-1][0])["route"]


def test_a_click_passes_with_no_dialog_until_the_free_passes_run_out(host, page):
    workers = []
    page.on("worker", lambda worker: workers.append(worker))
    host.open(host.widget(OPENED))
    for clicks in range(1, 11):
        page.evaluate("hcaptcha.reset()")
        host.checkbox.click()
        expect(page.locator("[aria-checked=true], dialog[open]")).to_have_count(1)
        if host.heard("opened"):
            break
        assert (route(host), len(workers)) == ("free", clicks)
    assert clicks > 1
    host.answer()
    expect(host.checkbox).to_be_checked()
    assert route(host) == "grid"


def test_a_page_can_decline_the_free_pass(host):
    host.open(host.widget('data-puzzle="always"'))
    host.solve()
    assert route(host) == "grid"


def test_work_for_a_free_pass_that_is_then_refused_buys_the_grid(host, page, engine):
    def withdraw(route):
        change_site(engine, host.sitekey, puzzle="always")
        route.continue_()

    page.route("**/widget/free-pass", withdraw)
    host.open()
    with page.expect_request("**/free-pass") as refused, page.expect_request("**/challenge") as paid:
        host.solve()
    assert refused.value.post_data_json["solution"] == paid.value.post_data_json["solution"]


@pytest.mark.parametrize(("api", "kind"), [("hcaptcha", "h-captcha"), ("grecaptcha", "g-recaptcha")])
def test_an_invisible_widget_passes_unseen(host, page, api, kind):
    host.open(host.widget(f'data-size="invisible" {OPENED}', kind), api)
    host.hears("loaded")
    page.evaluate(f"{api}.execute()")
    assert (route(host), host.heard("opened"), host.checkbox.count()) == ("free", [], 0)


def test_turnstile_passes_by_itself_and_again_after_a_reset_or_an_expiry(host, page):
    page.clock.install()
    host.open(host.widget(kind="cf-turnstile"), "turnstile")
    for again in (lambda: page.evaluate("turnstile.reset()"), lambda: page.clock.fast_forward(300_000)):
        expect(host.checkbox).to_be_checked()
        page.evaluate("heard.length = 0")
        again()
        assert route(host) == "free"
    assert host.heard("expired") == [[]]


def test_turnstile_shows_itself_only_when_it_needs_a_click(host, page, engine):
    widget = host.widget(f'data-appearance="interaction-only" {OPENED}', "cf-turnstile")
    host.open(widget, "turnstile")
    assert (route(host), host.checkbox.count()) == ("free", 0)
    change_site(engine, host.sitekey, puzzle="always")
    host.open(widget, "turnstile")
    expect(host.checkbox).to_be_visible()
    assert (page.locator("iframe").count(), host.heard("opened")) == (0, [])
    host.solve()


def test_recaptcha_v3_gives_each_call_a_scored_token(host, page, engine):
    def verdicts(*actions):
        calls = (
            "([key, actions]) => Promise.all(actions.map((action) => grecaptcha.execute(key, { action })))"
        )
        return [
            host.verdict(token, RECAPTCHA.verify) for token in page.evaluate(calls, [host.sitekey, actions])
        ]

    host.open("", "grecaptcha", f"render={host.sitekey}")
    calm = verdicts("login", "shop/pay")
    assert [(one["success"], one["action"]) for one in calm] == [(True, "login"), (True, "shop/pay")]
    change_site(engine, host.sitekey, puzzle="always")
    [doubted] = verdicts("login")
    assert not doubted["success"]
    assert doubted["score"] < 0.5 < calm[0]["score"]
    with pytest.raises(Exception, match="invalid-sitekey"):
        page.evaluate("grecaptcha.execute('unknown', { action: 'login' })")
    expect(page.locator("dialog")).to_have_count(0)


def test_a_button_with_an_action_is_v3_where_it_can_be(host, page, engine):
    host.open(host.widget('data-action="submit" aria-label=Send', "g-recaptcha", "button"), "grecaptcha")
    page.get_by_label("Send").click()
    assert host.verdict(host.hears("passed")[0][0], RECAPTCHA.verify)["score"] > 0.5
    change_site(engine, host.sitekey, puzzle="always")
    page.reload()
    page.get_by_label("Send").click()
    host.answer()
    verdict = host.verdict(host.hears("passed")[0][0], RECAPTCHA.verify)
    assert (verdict["success"], "score" in verdict) == (True, False)
