"""Pages as people build them: isolated, framed, swapped by a framework, and gone back to."""

import html

import pytest
from playwright.sync_api import expect

from captcha_server.pool.supplies import DEMO
from tests.browser.hosts import FIELD, running
from tests.support.pools import stock_plain_scenes

TURBO = '<script src="/node_modules/@hotwired/turbo/dist/turbo.es2017-umd.js"></script>'
HTMX = '<script src="/node_modules/htmx.org/dist/htmx.js"></script>'
HTMX_HISTORY = '<script src="/node_modules/htmx.org/dist/ext/hx-history-cache.js"></script>'


def passes(host, page):
    host.solve()
    assert host.verdict(page.locator(FIELD).input_value())["hostname"] == "site.test"


@pytest.mark.settings(proof_hashes=8, proof_seconds=0)
@pytest.mark.parametrize("policy", ["require-corp", "credentialless"])
def test_a_cross_origin_isolated_page(host, page, policy):
    # The policy binds only secure contexts, as every name under localhost is.
    host.address = host.address.replace("site.test", "site.test.localhost")
    host.server = host.server.replace("captcha.test", "localhost")
    host.headers = {"Cross-Origin-Embedder-Policy": policy, "Cross-Origin-Opener-Policy": "same-origin"}
    host.sitekey = "demo"
    stock_plain_scenes(host.engine, DEMO)
    host.open(loading="async")
    assert page.evaluate("crossOriginIsolated")
    host.checkbox.click()
    host.sees("choosing")
    expect(host.frame.locator("#example")).not_to_have_js_property("naturalWidth", 0)
    host.frame.locator("#no-pictures").click()
    expect(host.checkbox).to_be_checked()


def test_the_script_as_a_module_keeps_its_query(host, page):
    host.open(query="onload=onloaded&hl=de", loading="type=module")
    host.hears("loaded")
    expect(host.checkbox).to_have_text("Ich bin ein Mensch")
    passes(host, page)


def test_a_srcdoc_frame_has_its_parents_hostname_and_a_page_with_none_is_told_why(host, page, tmp_path):
    frame = f'<iframe id=form height=600 width=500 srcdoc="{html.escape(host.document())}"'
    host.open(f"{frame}></iframe>", None, strict=False)
    host.look_in(inner := page.frame_locator("#form"))
    passes(host, inner)

    host.open(f"{frame} sandbox=allow-scripts></iframe>", None, strict=False)
    host.checkbox.click()
    expect(inner.get_by_role("status")).to_contain_text("no hostname")

    (tmp_path / "page.html").write_text(host.document())
    page.goto((tmp_path / "page.html").as_uri())
    page.get_by_role("checkbox").click()
    expect(page.get_by_role("status")).to_contain_text("no hostname")
    assert host.heard("failed") == [["hostname-not-allowed"]]


@pytest.mark.parametrize("head", [TURBO, HTMX + HTMX_HISTORY], ids=["turbo", "htmx"])
def test_a_swapped_body_gets_its_widget_and_going_back_leaves_no_dead_one(host, page, head):
    def body(to):
        return f'<a href="{to}" hx-boost="true">To {to}</a><form>{host.widget()}</form>'

    host.other_pages["/second"] = host.document(body("/"), head=head)
    host.open(body("/second"), head=head, strict=False)
    page.evaluate("window.neverReloaded = true")
    host.solve()
    page.get_by_role("link").click()
    expect(page.get_by_role("link")).to_have_text("To /")
    expect(host.checkbox).not_to_be_checked()
    passes(host, page)
    page.go_back()
    expect(page.get_by_role("link")).to_have_text("To /second")
    expect(page.locator(FIELD)).to_have_value("")
    passes(host, page)
    assert page.evaluate("[neverReloaded, hcaptcha.getResponse()]") == [
        True,
        page.locator(FIELD).input_value(),
    ]


def test_a_widget_that_the_page_rendered_keeps_its_id_and_options_in_turbos_copy(host, page):
    options = {"head": TURBO, "query": "render=explicit"}
    host.other_pages["/second"] = host.document("<p>Second</p>", **options)
    host.open('<a href="/second">On</a><div id=box></div>', strict=False, **options)
    widget = page.evaluate(
        "(sitekey) => hcaptcha.render('box', { sitekey, callback: onpassed })", host.sitekey
    )
    page.get_by_role("link").click()
    expect(page.get_by_text("Second")).to_be_visible()
    page.go_back()
    host.solve()
    assert host.heard("passed") == [[page.evaluate("(id) => hcaptcha.getResponse(id)", widget)]]


def test_the_pages_own_render_replaces_a_widget_that_came_unasked(host, page):
    host.open("")
    page.locator("main").evaluate(
        "(main, key) => main.append(Object.assign(document.createElement('div'), { className: 'h-captcha' }))"
        " ?? (main.lastChild.dataset.sitekey = key)",
        host.sitekey,
    )
    expect(host.checkbox).to_have_text("I am human")
    page.evaluate("hcaptcha.render('.h-captcha', { hl: 'fr' })")
    expect(host.checkbox).to_have_text("Je suis un humain")


def test_a_short_iframe_borrows_its_parents_room_or_else_scrolls(host, page):
    host.other_pages["/form"] = host.document()
    host.open('<iframe id=form src="/form" height=180 width=340></iframe>', None, strict=False)
    inner = page.frame_locator("#form")
    host.frame, host.checkbox = page.frame_locator("dialog iframe"), inner.get_by_role("checkbox")
    host.checkbox.click()
    host.sees("choosing")
    expect(host.frame.locator("main")).to_be_in_viewport(ratio=1)
    host.answer()
    expect(host.checkbox).to_be_checked()

    host.open(f'<iframe id=form src="{host.address}/form" height=180 width=340></iframe>', None, strict=False)
    with running(host.serve, "other.test", prefix="") as elsewhere:
        page.goto(elsewhere)
    host.look_in(inner)
    host.checkbox.click()
    host.select()
    page.locator("#form").hover()
    page.mouse.wheel(0, 2000)
    expect(host.frame.locator("#verify")).to_be_in_viewport(ratio=0.99)
    host.frame.locator("#verify").click()
    expect(host.checkbox).to_be_checked()


def test_the_whole_grid_fits_a_phone_upright_and_sideways(host, page):
    host.open(host.widget('data-hl="de"'))
    host.checkbox.click()
    host.sees("choosing")
    for short, long in ((320, 568), (280, 568), (390, 844)):
        for width, height in ((max(short, 320), long), (long, short)):
            page.set_viewport_size({"width": width, "height": height})
            expect(host.frame.locator("main")).to_be_in_viewport(ratio=1)
            assert host.frame.locator("#tiles button").first.bounding_box()["width"] >= 80


def test_typed_text_survives_sending_and_going_back(host, page):
    host.other_pages["/sent"] = "Sent"
    fields = f"<textarea name=message></textarea>{host.widget()}<button>Send</button>"
    host.open(f'<form method=post action="/sent">{fields}</form>', loading="async")
    page.locator("[name=message]").fill("A long letter")
    host.solve()
    token = page.locator(FIELD).input_value()
    with page.expect_request("**/sent") as sent:
        page.get_by_role("button", name="Send").click()
    assert sent.value.post_data_json["h-captcha-response"] == token
    expect(page.locator("body")).to_have_text("Sent")
    page.go_back()
    expect(host.checkbox).not_to_be_checked()
    expect(page.locator(FIELD)).to_have_value("")
    assert page.locator("[name=message]").input_value() == "A long letter"


def test_a_form_that_was_reset_or_sent_in_place_loses_its_tick(host, page):
    host.other_pages["/sent"] = "Sent"
    form = '<form hx-post="/sent" hx-target="#reply"><button>Send</button>'
    host.open(f"{form}{host.widget()}</form><p id=reply>", head=HTMX, strict=False)
    host.solve()
    page.evaluate("document.forms[0].reset()")
    expect(host.checkbox).not_to_be_checked()
    host.solve()
    page.get_by_role("button", name="Send").click()
    expect(page.locator("#reply")).to_have_text("Sent")
    expect(host.checkbox).not_to_be_checked()
    expect(page.locator(FIELD)).to_have_value("")


def test_a_token_that_ran_out_while_the_device_slept_is_dropped_on_waking(host, page):
    page.clock.install()
    host.open()
    host.solve()
    page.clock.set_system_time("2099-01-01")
    page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")
    assert (host.heard("expired"), page.locator(FIELD).input_value()) == ([[]], "")
