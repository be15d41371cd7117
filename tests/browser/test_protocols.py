"""The three script APIs."""

import pytest
from playwright.sync_api import expect

from captcha_server.web.protocols import TURNSTILE


def field_names(page):
    return page.locator("textarea, input").evaluate_all("all => all.map(field => field.name)")


@pytest.mark.parametrize(
    ("api", "query", "kind", "fields", "mimics"),
    [
        ("hcaptcha", "", "h-captcha", ["h-captcha-response", "g-recaptcha-response"], True),
        ("hcaptcha", "", "g-recaptcha", ["h-captcha-response", "g-recaptcha-response"], True),
        ("hcaptcha", "recaptchacompat=off", "h-captcha", ["h-captcha-response"], False),
        ("grecaptcha", "unknown=1", "g-recaptcha", ["g-recaptcha-response"], True),
        ("turnstile", "", "cf-turnstile", ["cf-turnstile-response"], False),
        (
            "turnstile",
            "compat=recaptcha",
            "g-recaptcha",
            ["cf-turnstile-response", "g-recaptcha-response"],
            True,
        ),
    ],
)
def test_each_script_has_its_class_fields_and_globals(host, page, api, query, kind, fields, mimics):
    host.open(host.widget(f'id="{api}"', kind), api, query)
    expect(host.checkbox).to_be_visible()
    assert field_names(page) == fields
    assert page.evaluate(f"[{api}.getResponse(), typeof window.grecaptcha?.render]") == [
        "",
        "function" if mimics else "undefined",
    ]


def test_recaptcha_counts_from_0_and_renders_into_a_detached_element(host, page):
    page.add_init_script("window.___grecaptcha_cfg = { fns: [() => onopened()] }")
    host.open(host.widget(kind="g-recaptcha"), "grecaptcha", "render=explicit&onload=onloaded&hl=fr")
    host.hears("loaded")
    host.hears("opened")
    ids = page.evaluate(
        """(sitekey) => [0, 1].map(() => {
            const { render } = grecaptcha, element = document.createElement("div");
            const id = render(element, { sitekey, theme: undefined, size: null, badge: "x", tabindex: 3 });
            document.body.append(element);
            return id;
        })""",
        host.sitekey,
    )
    assert ids == [0, 1]
    expect(host.checkbox).to_have_text(["Je suis un humain"] * 2)
    expect(host.checkbox.first).to_have_attribute("tabindex", "3")
    host.solve(host.checkbox.last)
    assert page.evaluate("[undefined, 0, 1].map(id => !!grecaptcha.getResponse(id))") == [False, False, True]


def test_a_button_with_the_class_starts_an_invisible_check(host, page):
    host.open(f"<form>{host.widget('aria-label=Send', 'g-recaptcha', 'button')}</form>", "grecaptcha")
    host.hears("loaded")
    expect(host.checkbox).to_have_count(0)
    page.get_by_role("button", name="Send").click()
    host.answer()
    [[token]] = host.hears("passed")
    assert page.evaluate("new FormData(document.forms[0]).get('g-recaptcha-response')") == token


def test_hcaptcha_executes_asynchronously(host, page):
    callbacks = (
        'data-open-callback="onopened" data-close-callback="onclosed" data-chalexpired-callback="ontimedOut"'
    )
    page.clock.install()
    host.open(host.widget(f'data-size="invisible" {callbacks}'))
    host.hears("loaded")
    execute = (
        "() => { window.outcome = hcaptcha.execute(undefined, { async: true }).catch((reason) => reason) }"
    )
    page.evaluate(execute)
    host.sees("choosing")
    page.clock.fast_forward(180_000)
    host.sees("expired")
    page.evaluate("hcaptcha.setData(undefined, {}), hcaptcha.close()")
    assert page.evaluate("outcome") == "challenge-closed"
    assert [event for event, *_ in page.evaluate("heard")] == ["loaded", "opened", "timedOut", "closed"]
    page.evaluate(execute)
    host.answer()
    outcome = page.evaluate("outcome")
    assert host.verdict(outcome["response"])["success"]
    assert outcome["key"] == page.evaluate("hcaptcha.getRespKey()") != ""


def test_turnstile_defers_carries_its_data_and_defaults_to_the_last_widget(host, page):
    page.clock.install()
    host.open('<div class="first"></div><div class="second"></div>', "turnstile")
    options = {
        "action": "login",
        "cData": "order-7",
        "execution": "execute",
        "appearance": "execute",
        "response-field-name": "mine",
    }
    page.evaluate(
        """([sitekey, options]) => new Promise((done) => turnstile.ready(() => {
            const unnamed = { "response-field": false };
            turnstile.render(".first", { sitekey, size: "flexible", execution: "execute", ...unnamed });
            const callbacks = { callback: onpassed, "before-interactive-callback": onopened };
            turnstile.render(".second", { sitekey, ...options, ...callbacks });
            done(turnstile.execute(".second"));
        }))""",
        [host.sitekey, options],
    )
    host.answer()
    [[token]] = host.hears("passed")
    assert (field_names(page), host.heard("opened"), host.checkbox.count()) == (["mine"], [[]], 2)
    assert host.checkbox.first.bounding_box()["width"] > 1000
    assert page.evaluate("[turnstile.getResponse(), turnstile.isExpired()]") == [token, False]
    verdict = host.verdict(token, TURNSTILE.verify)
    assert (verdict["action"], verdict["cdata"]) == ("login", "order-7")
    page.clock.fast_forward(280_000)
    assert page.evaluate("turnstile.isExpired()") is False
    page.clock.fast_forward(20_000)
    assert page.evaluate("[turnstile.getResponse(), turnstile.isExpired()]") == ["", True]


@pytest.mark.settings(test_keys=True)
def test_turnstiles_test_key_passes_with_no_click(host):
    host.sitekey = TURNSTILE.test_sitekeys[0]
    host.open(host.widget(kind="cf-turnstile"), "turnstile")
    assert host.hears("passed") == [[TURNSTILE.test_token]]


def test_each_vendors_error_callback_gets_that_vendors_codes(host, page):
    def errors(attributes, kind, api):
        host.open(host.widget(attributes, kind), api)
        if api != "turnstile":
            host.checkbox.click()
        return host.hears("failed")

    assert errors('data-sitekey="unknown"', "cf-turnstile", "turnstile") == [["110100"]]
    assert errors(f'data-action="{"a" * 101}"', "cf-turnstile", "turnstile") == [["110420"]]
    assert errors('data-cdata="é"', "cf-turnstile", "turnstile") == [["110430"]]
    assert errors('data-sitekey="unknown"', "g-recaptcha", "grecaptcha") == [[]]
    assert errors('data-sitekey="unknown"', "h-captcha", "hcaptcha") == [["invalid-sitekey"]]
    rejected = "(id) => hcaptcha.execute(id, { async: true }).catch((reason) => reason)"
    page.evaluate("hcaptcha.reset()")
    assert [page.evaluate(rejected, id) for id in (None, "other")] == [
        "invalid-sitekey",
        "invalid-captcha-id",
    ]
