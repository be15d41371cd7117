"""The grid by itself, as studies and the lab use it."""

import base64

import pytest
from playwright.sync_api import expect

from tests.browser.hosts import HOSTILE, running
from tests.support.pictures import encoded, picture

SHOW = """async ([server, challenge]) => {
    const { Grid } = await import(`${server}/static/grid.js`);
    window.grid = new Grid();
    window.heard = [];
    for (const type of ["press", "answer"]) {
        grid.addEventListener(type, ({ detail: d }) => heard.push(`${type} ${d.place} ${d.event.type}`));
    }
    document.body.replaceChildren(grid);
    await grid.show(challenge);
    grid.focus();
}"""


@pytest.fixture
def show(page, app):
    tiles = [base64.b64encode(encoded(picture(seed), "JPEG")).decode() for seed in range(9)]
    with running(app, "captcha.test") as server:
        page.goto(f"{server}/healthz")
        yield lambda **challenge: page.evaluate(SHOW, [server, {"tiles": tiles, **challenge}])


def test_it_shows_the_question_as_text_and_reports_each_press_of_a_pointer_or_a_physical_key(page, show):
    show(category="chair", question=f"{HOSTILE} with a *chair in front*", language="en")
    expect(page.get_by_role("heading")).to_have_text(f"{HOSTILE} with a chair in front")
    expect(page.locator("strong")).to_have_text("chair in front")
    page.keyboard.press("Enter")
    expect(page.get_by_role("status")).to_have_text("Select at least one picture.")
    # The second key of a French keyboard.
    page.get_by_role("heading").dispatch_event("keydown", {"key": "é", "code": "Digit2"})
    page.get_by_role("button", name="Picture 1").click()
    for key in ("ArrowDown", "ArrowRight", "Space", "Digit1", "Control+Digit3"):
        page.keyboard.press(key)
    page.get_by_role("button", name="Verify").click()
    page.evaluate("grid.locked = true")
    page.keyboard.press("Digit9")
    assert page.evaluate("grid.selected") == [1, 4]
    assert page.evaluate("heard") == [
        "press 9 keydown",
        "press 1 keydown",
        "press 0 click",
        "press 4 click",
        "press 0 keydown",
        "press 9 click",
        "answer 9 click",
    ]

    show(category="*dog*")
    expect(page.get_by_role("heading")).to_have_text("Select every picture showing *dog*")
    expect(page.locator("#example")).to_be_hidden()
