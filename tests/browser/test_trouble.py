"""Bad networks, and sites with nothing to show."""

import pytest
from playwright.sync_api import expect

from captcha_server.corpus.editing import remove_sources
from tests.browser.hosts import HOSTILE


def lose_first_reply(host, path):
    """The server acts on the first request, and its reply never arrives. Returns the bodies sent."""
    bodies = []

    def lose(route):
        bodies.append(route.request.post_data)
        if len(bodies) > 1:
            return route.continue_()
        assert "token" in host.app.test_client().post(path, data=bodies[0]).json
        return route.abort()

    host.page.route(f"**{path}", lose)
    return bodies


@pytest.mark.parametrize("tag", ["div", "button"])
def test_a_click_while_offline_says_so(host, page, tag):
    host.open(host.widget("aria-label=Send" if tag == "button" else "", tag=tag))
    host.hears("loaded")
    page.context.set_offline(True)
    (host.checkbox if tag == "div" else page.get_by_label("Send")).click()
    expect(page.get_by_role("status")).to_contain_text("No connection")
    assert host.hears("failed") == [["network-error"]]
    page.context.set_offline(False)
    host.solve()


def test_a_selection_outlasts_a_dropped_network_and_a_client_that_resets_on_errors(host, page):
    host.open(host.widget('data-retry-interval="600000"'))
    page.evaluate("() => { window.onfailed = () => hcaptcha.reset() }")
    host.checkbox.click()
    host.select()
    chosen = host.frame.locator("[aria-pressed=true]").count()
    page.context.set_offline(True)
    host.frame.locator("#verify").click()
    expect(host.frame.get_by_role("status")).to_contain_text("Nothing is lost")
    expect(host.frame.locator("[aria-pressed=true]")).to_have_count(chosen)
    page.context.set_offline(False)
    assert host.verdict(host.hears("passed")[0][0])["success"]


@pytest.mark.settings(proof_hashes=8, proof_seconds=0)
@pytest.mark.parametrize("path", ["/widget/answer", "/widget/proof-answer"])
def test_an_answer_or_a_proof_whose_reply_is_lost_is_sent_again_unchanged(host, path):
    bodies = lose_first_reply(host, path)
    host.open(host.widget('data-retry-interval="100"'))
    host.checkbox.click()
    host.sees("choosing")
    host.frame.locator("#no-pictures").click() if "proof" in path else host.answer()
    assert host.verdict(host.hears("passed")[0][0])["success"]
    assert (bodies, host.heard("failed")) == (2 * bodies[:1], [["network-error"]])


def test_a_site_with_no_pictures_says_so_gives_its_contact_and_stops_asking(host, page, engine):
    remove_sources(engine, HOSTILE)
    page.clock.install()
    host.open()
    host.checkbox.click()
    expect(host.frame.get_by_role("status")).to_contain_text("no pictures")
    expect(host.frame.get_by_role("link")).to_have_attribute("href", "https://site.test/contact")
    page.route("**/widget/puzzle", lambda _: None)  # Another try would stay in the loading state.
    page.clock.run_for(60_000)
    host.sees("empty")
    assert host.heard("failed") == [["pool-empty"]]
    host.frame.get_by_role("button", name="Try again").click()
    host.sees("loading")
