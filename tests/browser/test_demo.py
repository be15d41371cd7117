from playwright.sync_api import expect

from tests.browser.hosts import HOSTILE, Person
from tests.support.servers import serving


def test_a_first_run_from_nothing_to_a_verified_token(page, engine, monkeypatch):
    """The default recipe and the default proof of work, on the starter corpus."""
    monkeypatch.delenv("CAPTCHA_GRID_HASHES")
    person = Person(page, engine)
    with serving() as server:
        page.goto(f"{server.url}/demo")
        expect(page.get_by_role("progressbar")).to_be_visible()
        page.get_by_label("Your name").fill(HOSTILE)
        person.checkbox.click(timeout=600_000)

        person.answer(rightly=False)
        expect(person.frame.get_by_role("status")).to_contain_text("not right")
        expect(page.locator("[name=h-captcha-response]")).to_have_value("")

        person.answer()
        expect(person.checkbox).to_be_checked()
        page.get_by_role("button", name="Send").click()
        expect(page.get_by_role("heading")).to_have_text("Verified")
        expect(page.locator("main")).to_contain_text(HOSTILE)
        page.reload()
        expect(page.locator("pre")).to_contain_text("already-seen-response")
