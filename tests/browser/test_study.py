import pytest
from playwright.sync_api import expect
from sqlalchemy import select

from captcha_server.db.study_tables import participants, responses
from tests.browser.hosts import HOSTILE, axe_findings, running
from tests.support.pools import rows
from tests.support.studies import open_study, set_pictures_aside, trial_at


@pytest.fixture
def visit_study(page, app, engine, settings):
    set_pictures_aside(engine, {HOSTILE: 20, "bee": 20})
    with running(app, "captcha.test") as server:

        def visit(query="", **design):
            study = open_study(engine, settings, title=HOSTILE, **design)
            page.goto(f"{server}/study/{study.slug}{query}")
            return study

        yield visit


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def sees_trial(page, position):
    expect(page.locator("#trial progress")).to_have_js_property("value", position)
    expect(page.locator("#choices button").first).to_be_visible()
    expect(page.locator("#prompt")).to_be_focused()


def recorded(engine):
    return rows(engine, select(responses).order_by(responses.c.position))


def test_a_sitting_survives_a_reload_and_a_lost_connection(page, engine, visit_study):
    design = {
        "trials": 1,
        "practice": 1,
        "checks": 0,
        "rating": HOSTILE,
        "questions": (HOSTILE,),
        "finished_code": "C0DE",
    }
    study = visit_study("?PROLIFIC_PID=abc&STUDY_ID=s&SESSION_ID=t", **design)

    def answer(position):
        sees_trial(page, position)
        page.keyboard.press(str(trial_at(study, 0, position)[1][0] + 1))
        press(page, "3")

    expect(page.get_by_role("heading")).to_have_text(HOSTILE)
    expect(page.get_by_role("button", name="I consent")).to_be_visible()
    assert axe_findings(page.main_frame) == []
    press(page, "I consent")
    press(page, "Continue")
    answer(0)
    expect(page.locator("#pause")).to_contain_text("That was right")
    press(page, "Continue")
    sees_trial(page, 1)
    assert axe_findings(page.main_frame) == []
    page.reload()
    press(page, "Continue")

    def lose_the_reply(route):
        route.fetch(url=route.request.url.replace("captcha.test", "127.0.0.1"))
        route.abort()

    page.route("**/study/*", lose_the_reply, times=1)
    answer(1)
    sees_trial(page, 2)
    page.route(
        "**/study/*", lambda route: route.abort() if route.request.method == "POST" else route.fallback()
    )
    answer(2)
    expect(page.get_by_role("status")).to_contain_text("connection is lost")
    page.reload()
    expect(page.get_by_role("status")).to_contain_text("connection is lost")
    page.unroute_all()
    page.get_by_label(HOSTILE).fill("fine")
    press(page, "Finish")
    expect(page.get_by_role("link", name="Return to Prolific")).to_have_attribute(
        "href", "https://app.prolific.com/submissions/complete?cc=C0DE"
    )
    assert [(r.correct, r.repeated, r.rating, r.input) for r in recorded(engine)] == [
        (True, n == 1, 3, "keyboard") for n in range(3)
    ]
    assert rows(engine, select(participants.c.answers)) == [(["fine"],)]

    page.on("dialog", lambda dialog: dialog.accept())
    press(page, "Withdraw and delete my responses")
    expect(page.locator("#end")).to_contain_text("deleted")
    assert not recorded(engine)


def test_a_grid_on_a_phone_keeps_its_size_vanishes_on_time_and_records_every_click(page, engine, visit_study):
    page.set_viewport_size({"width": 300, "height": 640})
    study = visit_study(task="grid", trials=1, practice=0, checks=0, tile_pixels=100, exposure_ms=300)
    expect(page.get_by_role("button", name="I consent")).to_be_disabled()
    page.set_viewport_size({"width": 320, "height": 640})
    press(page, "I consent")
    press(page, "Continue")
    sees_trial(page, 0)
    tiles, right = page.locator("#pictures button"), trial_at(study, 0, 0)[1]
    assert tiles.first.bounding_box()["width"] == 100
    assert page.evaluate("document.documentElement.scrollWidth") == 320
    expect(page.locator("#pictures img").first).to_be_hidden()
    page.get_by_role("heading", level=1).click()
    page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")
    for place in [right[0], right[0], *right]:
        tiles.nth(place).click()
    press(page, "Verify")
    sees_trial(page, 1)
    trial = recorded(engine)[0]
    assert [place for _, place in trial.clicks] == [-1, right[0], right[0], *right, 9]
    assert (trial.correct, trial.hidden, trial.input, trial.viewport_width) == (True, True, "mouse", 320)
    assert 0 < trial.exposure_ms < trial.time_ms == pytest.approx(trial.clicks[-1][0], abs=0.1)
