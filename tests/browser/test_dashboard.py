import re
import threading

import pytest
from playwright.sync_api import expect
from sqlalchemy import select

from captcha_server.challenges import sites
from captcha_server.challenges.traffic import Slot, Totals, add_traffic, this_hour
from captcha_server.db.schema import sources, tiles, traffic
from captcha_server.pool.recipe_book import activate_recipe, find_recipe, save_recipe
from captcha_server.pool.supplies import SCENES
from captcha_server.recipes import PRESETS, vary
from tests.browser.hosts import HOSTILE, axe_findings, running
from tests.support.operators import PASSWORD, add_operator, record_audit
from tests.support.pictures import artwork_files, encoded, picture, write_files
from tests.support.pools import (
    QUICK,
    add_files,
    add_pictures,
    right_answer,
    rows,
    stock_plain_scenes,
    stock_scenes_and_demo,
    stock_without_noise,
)
from tests.support.servers import eventually, serving
from tests.support.studies import open_study, set_pictures_aside

# Loud enough to be approved on artwork with one small surrogate.
LOUD = {
    "Strength": "48",
    "Clarity": "11",
    "Steps": "10",
    "Surrogates": "timm/resnet18.a1_in1k@96",
    "Judge": "timm/resnet50.a1_in1k@64",
}


def press(page, name, role="button"):
    page.get_by_role(role, name=name, exact=True).click()


def test_from_first_start_through_upload_tuning_and_activation_to_a_solved_challenge(page, engine, tmp_path):
    # Meanwhile the generator would make scenes by the slow default.
    activate_recipe(engine, save_recipe(engine, "before", vary(PRESETS["decoy"], QUICK | {"epsilon": 1})))
    stock_scenes_and_demo(engine)
    folder = write_files(
        tmp_path / "My pictures", artwork_files(["apple", "turtle"], 6) | {"apple/.DS_Store": b""}
    )
    with serving() as server:
        page.goto(server.dashboard)
        page.get_by_label("Name").fill("ada")
        page.get_by_label("Password").fill(PASSWORD)
        press(page, "Create and sign in")
        press(page, "Add your own pictures", "link")
        page.get_by_label("Choose a folder").set_input_files(folder)
        expect(page.locator("#outcome")).to_have_text("Added 12, already present 0, skipped 0.")
        expect(page.get_by_role("link", name="apple 6")).to_be_visible()

        press(page, "Lab", "link")
        for summary in page.locator("#settings summary").all():
            summary.click()
        for label, value in (LOUD | {"Alpha": "7"}).items():
            page.get_by_label(label, exact=True).fill(value)
        page.get_by_label("Mask", exact=True).select_option("none")
        press(page, "Preview")
        expect(page.get_by_label("Alpha", exact=True)).to_have_accessible_description(
            re.compile("from 0 to 1")
        )
        page.get_by_label("Alpha", exact=True).fill("1")
        press(page, "Preview")
        expect(page.locator(".preview")).to_have_count(3, timeout=120_000)
        expect(page.locator("#job")).to_be_empty()
        assert axe_findings(page.main_frame) == []

        def colour_spread():
            return (
                page.locator(".plane")
                .nth(1)
                .evaluate("plane => new Set(plane.getContext('2d').getImageData(0, 0, 128, 128).data).size")
            )

        assert colour_spread() > 50
        page.get_by_label("Alpha", exact=True).fill("0")
        expect(page.locator("#approximate")).to_be_visible()
        eventually(lambda: colour_spread() == 2)  # Mid-grey, and opaque.
        page.get_by_label("Alpha slider").fill("0.9")
        expect(page.locator(".preview").first).to_have_attribute("data-alpha", "0.9")
        expect(page.locator("#approximate")).to_be_hidden()

        page.get_by_label("Recipe name").fill("loud")
        press(page, "Save")
        press(page, "Activate")
        own = page.locator("#state section", has_text="On your pictures")
        expect(own).to_contain_text("It is approved", timeout=180_000)
        expect(own).to_contain_text("It is serving")
        press(page, "Open in the lab", "link")
        press(page, "Play")
        expect(page.locator("#play #tiles img")).to_have_count(9)
        shown = [
            image.get_attribute("src").partition(",")[2] for image in page.locator("#play #tiles img").all()
        ]
        for place in right_answer(engine, page.locator("#play #category").inner_text(), shown):
            page.locator("#play #tiles button").nth(place).click()
        press(page, "Verify")
        expect(page.locator("#play #status")).to_contain_text("Right, in")

        press(page, "Sites", "link")
        page.get_by_label("Hostnames").fill("localhost")
        press(page, "Add site")
        expect(page.locator("#verdict")).to_contain_text("serving 12 of your pictures with recipe loud:1")
        visit = server.visit(engine, *(page.locator(key).inner_text() for key in ("#sitekey", "#secret")))
        assert visit.token()
    loud = find_recipe(engine, "loud")
    assert (loud.recipe.alpha, loud.recipe.mask) == (0.9, 0)
    assert rows(engine, select(traffic.c.recipe_id, traffic.c.passes)) == [(loud.id, 1)]
    assert set(rows(engine, select(tiles.c.recipe_id).where(tiles.c.showings > 0))) == {(loud.id,)}


def sign_in(page, server):
    page.goto(f"{server}/admin")
    page.get_by_label("Name").fill("ada")
    page.get_by_label("Password").fill(PASSWORD)
    press(page, "Sign in")


def test_a_double_click_a_live_verdict_and_an_axis_of_shares(page, app, engine, monkeypatch):
    add_operator(engine)
    has_added, was_sent_again, add = threading.Event(), threading.Event(), sites.add_site

    def add_slowly(*arguments, **options):
        has_added.set()
        assert was_sent_again.wait(30)
        return add(*arguments, **options)

    monkeypatch.setattr(sites, "add_site", add_slowly)
    with running(app, "captcha.test") as server:
        sign_in(page, server)
        press(page, "Add a site", "link")
        page.get_by_label("Hostnames").fill("shop.example")
        sent = []
        page.on("request", lambda request: request.method == "POST" and sent.append(request))
        # The second click comes while the server is at work on the first, which the browser then abandons.
        page.get_by_role("button", name="Add site").evaluate(
            "b => { b.click(); setTimeout(() => b.click(), 300) }"
        )
        eventually(lambda: page.wait_for_timeout(20) or (has_added.is_set() and len(sent) == 2))
        was_sent_again.set()
        with engine.connect() as connection:
            assert [
                sites.site_by_secret(connection, page.locator("#secret").inner_text())
            ] == sites.list_sites(engine)

        expect(page.locator("#verdict")).to_contain_text("Not serving")
        stock_plain_scenes(engine)
        record_audit(engine, SCENES, 1.0)
        expect(page.locator("#verdict")).to_contain_text("Not protected")
        expect(page.locator("#secret")).to_be_visible()

        press(page, "Lab", "link")
        page.wait_for_function("() => document.querySelector('[data-chart]').style.width")
        axis = page.evaluate(
            """async (library) => {
                const { Chart } = await import(library);
                const { min, max } = Chart.getChart(document.querySelector("[data-chart]")).scales.y;
                return [min, max];
            }""",
            f"{server}/static/vendor/chart.js",
        )
        assert axis == [0, 100]


@pytest.mark.settings(solvers="timm/efficientnet_b0.ra_in1k@64")
def test_every_page_shows_hostile_names_as_text_fits_a_phone_and_satisfies_axe(
    page, app, engine, settings, pool, cli, monkeypatch
):
    add_operator(engine)
    monkeypatch.setenv("CAPTCHA_SOLVERS", settings.solvers)
    cli("audit", "--vlm-sample", 0)
    set_pictures_aside(engine, {})
    open_study(engine, settings, title=HOSTILE, trials=1, rating=HOSTILE)
    add_files(
        engine, {f"{HOSTILE}/{HOSTILE}{side}.png": encoded(picture(77, (side, side))) for side in (99, 140)}
    )
    add_pictures(engine, {HOSTILE: 6, "bee": 6}, first=100)
    stock_without_noise(engine)
    with engine.begin() as connection:
        connection.execute(sources.update().values(misses=2))
        add_traffic(
            connection, {Slot(this_hour(), "demo", 1): Totals(grids=9, answers=8, passes=7, within_6=7)}
        )
    page.on("dialog", lambda dialog: pytest.fail(f"A script ran: {dialog.message}"))
    with running(app, "captcha.test") as server:
        page.goto(f"{server}/admin")
        assert axe_findings(page.main_frame) == []
        sign_in(page, server)
        press(page, "Sites", "link")
        page.get_by_label("Hostnames").fill("example.com")
        press(page, "Add site")
        expect(page.locator("#snippet")).to_contain_text(f'src="{server}/1/api.js"')
        expect(page.locator("#secret")).to_be_visible()
        press(page, "Save")
        expect(page.locator("#secret")).to_have_count(0)
        site = page.url.partition("/admin/")[2]
        category = rows(
            engine,
            select(sources.c.category_id).where(sources.c.name.contains(HOSTILE)).order_by(sources.c.id),
        )[-1][0]
        hostile = [
            "corpus",
            f"corpus/{category}",
            "corpus/duplicates",
            "corpus/missed",
            "audit",
            "studies",
            "studies/1",
            "studies/1/results",
        ]
        paths = [
            *hostile,
            "",
            "lab",
            "studies/size",
            "recipes?compare=1&compare=2",
            "recipes/1",
            "corpus/unsorted",
            "sites",
            site,
            f"{site}/protection",
            "log",
        ]
        for path in paths:
            page.emulate_media(color_scheme="light")
            page.set_viewport_size({"width": 1280, "height": 800})
            assert page.goto(f"{server}/admin/{path}").ok
            assert (HOSTILE in page.locator("main").inner_text()) >= (path in hostile), path
            assert axe_findings(page.main_frame) == [], path
            page.emulate_media(color_scheme="dark")
            page.set_viewport_size({"width": 340, "height": 700})
            page.wait_for_function("() => document.documentElement.scrollWidth <= 340")
            assert axe_findings(page.main_frame) == [], path
