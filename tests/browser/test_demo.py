from playwright.sync_api import expect

from captcha_server.pool.supplies import DEMO
from tests.browser.hosts import FIELD, HOSTILE, Person, axe_findings, running
from tests.support.pools import stock_plain_scenes, use_quick_recipe
from tests.support.servers import serving


def test_a_first_run_from_nothing_to_a_verified_token(page, engine, monkeypatch):
    """With the default proof of work."""
    use_quick_recipe(engine)
    monkeypatch.delenv("CAPTCHA_GRID_HASHES")
    person = Person(page, engine)
    with serving() as server:
        page.goto(f"{server.url}/demo")
        expect(page.get_by_role("progressbar")).to_be_visible()
        page.get_by_label("Your name").fill(HOSTILE)
        person.checkbox.click(timeout=600_000)

        person.answer(rightly=False)
        expect(person.frame.get_by_role("status")).to_contain_text("not right")
        expect(page.locator(FIELD)).to_have_value("")

        person.answer()
        expect(person.checkbox).to_be_checked()
        page.get_by_role("button", name="Send").click()
        expect(page.get_by_role("heading", level=1)).to_have_text("Verified")
        expect(page.locator("main")).to_contain_text(HOSTILE)
        page.reload()
        expect(page.locator("#verdict")).to_contain_text("already-seen-response")


def test_each_choice_changes_the_widget_and_its_snippet_and_a_refusal_loses_nothing(page, engine, app):
    stock_plain_scenes(engine, DEMO)
    person, snippet = Person(page, engine), page.locator("pre").last
    with running(app, "captcha.test") as server:
        page.goto(f"{server}/demo?theme={HOSTILE}")
        page.get_by_label("Your name").fill(HOSTILE)
        for option, value in {"Language": "Deutsch", "Theme": "Dark", "Size": "Compact"}.items():
            page.get_by_label(option).select_option(label=value)
        expect(snippet).to_contain_text('data-hl="de" data-theme="dark" data-size="compact"')
        expect(snippet).to_contain_text(f'<script src="{server}/1/api.js"')
        page.get_by_role("button", name="Send").click()

        expect(page.get_by_role("heading", level=1)).to_have_text("Not verified")
        expect(page.get_by_label("Your name")).to_have_value(HOSTILE)
        expect(person.checkbox).to_have_text("Ich bin ein Mensch")
        expect(person.checkbox).to_have_css("width", "164px")
        assert axe_findings(page.main_frame) == []

        page.get_by_label("Language").select_option("en")
        page.get_by_label("Mode").select_option("invisible")
        expect(snippet).to_contain_text('<button class="h-captcha" data-sitekey="YOUR-SITEKEY" data-hl="en"')
        page.get_by_role("button", name="Send").click()
        person.answer()
        expect(page.get_by_role("heading", level=1)).to_have_text("Verified")
