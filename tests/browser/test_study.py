import pytest
from playwright.sync_api import expect
from sqlalchemy import select

from captcha_server.db.study_tables import participants, responses
from captcha_server.studies.plans import trial_order
from tests.browser.hosts import HOSTILE, axe_findings, running
from tests.support.operators import PASSWORD, add_operator
from tests.support.pools import rows
from tests.support.studies import (
    make_plain_stimuli,
    open_plain_study,
    read_study,
    ready_study,
    set_pictures_aside,
    small_design,
    trial_at,
)

BRIEF = {"trials": 1, "practice": 0, "checks": 0}


@pytest.fixture
def server(app):
    with running(app, "captcha.test") as address:
        yield address


@pytest.fixture
def visit_study(page, engine, server):
    def visit(query="", **design):
        study = open_plain_study(engine, title=HOSTILE, **BRIEF | design)
        page.goto(f"{server}/study/{study.slug}{query}")
        return study

    return visit


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def begin(page):
    press(page, "I consent")
    press(page, "Continue")


def sees_trial(page, position):
    expect(page.locator("#trial progress")).to_have_js_property("value", position)
    page.wait_for_function("() => !stage.matches('.waiting') && !trial.ariaDisabled")


def name_both(page):
    for position in range(2):
        sees_trial(page, position)
        page.keyboard.press("1")


def cut_connection(page):
    page.route(
        "**/study/*", lambda route: route.abort() if route.request.method == "POST" else route.fallback()
    )


def people(engine):
    return rows(engine, select(*participants.c["standing", "code"]).order_by(participants.c.id))


def recorded(engine):
    return rows(engine, select(responses).order_by(responses.c.position))


def test_a_participation_survives_a_reload_and_a_lost_connection(page, engine, visit_study):
    set_pictures_aside(engine, {HOSTILE: 6, "bee": 6})
    design = {
        "corpus": "study",
        "practice": 1,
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
    expect(page.get_by_role("button", name="I consent")).to_be_enabled()
    expect(page.locator("#consent")).to_contain_text("pause for more than 30 minutes")
    assert axe_findings(page.main_frame) == []
    begin(page)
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
    cut_connection(page)
    answer(2)
    expect(page.get_by_role("status")).to_contain_text("connection is lost")
    page.reload()
    expect(page.get_by_role("status")).to_contain_text("connection is lost")
    page.unroute_all()
    page.get_by_label(HOSTILE).fill("fine")
    page.reload()
    expect(page.get_by_label(HOSTILE)).to_have_value("fine")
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
    study = visit_study(task="grid", tile_pixels=100, exposure_ms=300)
    expect(page.locator("#small")).to_be_visible()
    expect(page.get_by_role("button", name="I consent")).to_have_js_property("disabled", True)
    page.set_viewport_size({"width": 320, "height": 640})
    begin(page)
    sees_trial(page, 0)
    expect(page.locator("captcha-grid #question")).to_contain_text(
        f"{study.plan.items[trial_order(study.design, 0)[0].item].words[0]} in front"
    )
    expect(page.locator("captcha-grid #example")).to_be_visible()
    tiles, right = page.locator("#tiles button"), trial_at(study, 0, 0)[1]
    assert tiles.first.bounding_box()["width"] == 100
    assert page.evaluate("document.documentElement.scrollWidth") == 320
    expect(page.locator("#tiles img").first).to_be_hidden()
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


def test_no_input_counts_for_a_screen_that_has_only_just_appeared(page, engine, visit_study):
    visit_study(rating="Noisy?", choices=4)
    begin(page)
    sees_trial(page, 0)
    # Each of these is stamped at the moment of the answer, as the second half of a double press nearly is.
    page.evaluate("""() => {
        const again = [
            new MouseEvent("click", { bubbles: true }),
            new KeyboardEvent("keydown", { code: "Digit2", bubbles: true }),
        ];
        choices.children[0].click();
        return Promise.resolve().then(() => new Promise(requestAnimationFrame))
            .then(() => again.forEach((event) => rating.elements[1].dispatchEvent(event)));
    }""")
    page.get_by_role("button", name="3", exact=True).hover()
    sees_trial(page, 0)
    page.mouse.down(click_count=2)  # A double click that outlasts the wait.
    page.mouse.up(click_count=2)
    press(page, "7")

    page.mouse.move(
        *page.evaluate("(({ x, y }) => [x + 9, y + 9])(choices.children[0].getBoundingClientRect())")
    )
    page.mouse.down()  # Pressed during the blank, and released on the picture.
    page.keyboard.down("1")
    sees_trial(page, 1)
    page.mouse.up()
    page.keyboard.down("1")
    page.keyboard.press("4")
    press(page, "6")
    expect(page.locator("#end")).to_contain_text("Thank you")
    assert [(trial.selected, trial.rating) for trial in recorded(engine)] == [([0], 7), ([3], 6)]


@pytest.mark.parametrize("task", ["naming", "grid"])
def test_number_keys_work_on_a_french_keyboard(page, engine, visit_study, task):
    def press_key(key, code):
        page.context.new_cdp_session(page).send(
            "Input.dispatchKeyEvent", {"type": "keyDown", "key": key, "code": code}
        )

    visit_study(task=task, rating="Noisy?")
    begin(page)
    sees_trial(page, 0)
    press_key("é", "Digit2")
    if task == "grid":
        press_key("Enter", "Enter")
    expect(page.locator("#rating")).to_be_visible()
    sees_trial(page, 0)
    press_key("è", "Digit7")
    sees_trial(page, 1)
    assert (recorded(engine)[0].selected, recorded(engine)[0].rating) == ([1], 7)


@pytest.mark.parametrize("next_query", ["", "?participant=other"])
def test_a_withdrawal_made_offline_arrives_whoever_opens_the_study_next(
    page, engine, visit_study, next_query
):
    page.on("dialog", lambda dialog: dialog.accept())
    visit_study()
    begin(page)
    sees_trial(page, 0)
    cut_connection(page)
    page.keyboard.press("1")
    expect(page.get_by_role("status")).to_contain_text("connection is lost")
    page.reload()
    press(page, "Withdraw and delete my responses")
    page.reload()
    expect(page.locator("#end")).to_contain_text("has not arrived yet")
    link = page.url
    page.goto("about:blank")
    page.unroute_all()
    assert people(engine) == [("active", None)]
    with page.expect_response(lambda reply: "withdraw" in (reply.request.post_data or "")):
        page.goto(link + next_query)
    expect(page.locator("section:visible")).to_contain_text(
        "I consent" if next_query else "responses are deleted"
    )
    assert (people(engine), recorded(engine)) == ([("withdrawn", None)], [])


def test_people_take_part_one_after_another_in_one_browser(page, engine, visit_study):
    visit_study(finished_code="C0DE")
    link = page.url
    begin(page)
    name_both(page)
    expect(page.locator("#end")).to_contain_text("C0DE")
    page.reload()
    press(page, "That was me")
    press(page, "Next participant")
    press(page, "I consent")
    expect(page.locator("#pause")).to_be_visible()
    page.goto("about:blank")  # The second walks away.
    page.goto(link)
    expect(page.locator("#withdraw")).to_be_hidden()
    press(page, "I am a new participant")
    for query in ("", "?participant=P%2004", "?participant=P05"):
        if query:
            page.goto(link + query)
        press(page, "I consent")
        expect(page.locator("#pause")).to_be_visible()
    page.goto(f"{link}?participant=P%2004")
    expect(page.locator("#pause")).to_be_visible()
    assert people(engine) == [("finished", None), *(("active", code) for code in (None, None, "P 04", "P05"))]


@pytest.fixture
def signed_in(page, engine, server):
    add_operator(engine)
    page.goto(f"{server}/admin/")
    page.get_by_label("Name").fill("ada")
    page.get_by_label("Password").fill(PASSWORD)
    press(page, "Sign in")


def test_one_button_on_the_overview_leads_to_a_link_and_its_qr_code(page, engine, server, signed_in):
    press(page, "Start the five-minute check")
    expect(page.locator("#stage")).to_contain_text("opens as soon as")
    make_plain_stimuli(engine, 1)
    link, code = f"{server}/study/{read_study(engine).slug}", page.get_by_alt_text("The link as a QR code")
    expect(page.locator("#link")).to_have_text(link)
    assert (
        code.evaluate("image => image.decode().then(() => new URL(image.src).searchParams.get('link'))")
        == link
    )
    page.goto(link)
    expect(page.locator("#consent")).to_contain_text("15 trials")


def test_no_way_off_the_design_page_drops_edits_silently(page, engine, server, signed_in):
    ready_study(engine, small_design(corpus="scenes", trials=1))
    page.goto(f"{server}/admin/studies/1")
    page.get_by_label("Title").fill("Entered")
    page.keyboard.press("Enter")
    expect(page.get_by_role("heading", level=1)).to_have_text("Entered")
    assert read_study(engine).stage == "ready"
    page.get_by_label("Title").fill("Edited")
    page.once("dialog", lambda dialog: dialog.dismiss())
    with page.expect_event("dialog"):
        page.get_by_role("link", name="Results").click()
    press(page, "Open the study")
    expect(page.get_by_role("button", name="Close the study")).to_be_visible()
    assert read_study(engine).design.title == "Edited"
