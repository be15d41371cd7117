"""What the application does when the clock moves or something fails, which takes a patch in its process."""

import pytest
from sqlalchemy.exc import OperationalError

from captcha_server.challenges.sites import add_site
from captcha_server.tasks.presence import report_presence
from captcha_server.web import proxies

TURNSTILE, RECAPTCHA = "/turnstile/v0/siteverify", "/recaptcha/api/siteverify"


def test_a_token_lives_as_long_as_its_protocols(visit, advance_clock):
    short, long, late = visit.token(), visit.token(protocol="turnstile"), visit.token(protocol="turnstile")
    advance_clock(120)
    assert visit.verify(short)["error-codes"] == ["expired-input-response"]
    assert visit.verify(short, RECAPTCHA)["error-codes"] == ["timeout-or-duplicate"]
    assert visit.verify(long, TURNSTILE)["success"]
    advance_clock(180)
    assert visit.verify(late, TURNSTILE)["error-codes"] == ["timeout-or-duplicate"]


@pytest.mark.parametrize("failure", [OperationalError("", {}, Exception("connection refused")), KeyError()])
def test_a_failure_refuses_a_token_without_making_the_client_raise(app, visit, monkeypatch, failure):
    def fail(*_):
        raise failure

    fields = {"secret": visit.secret, "response": visit.token()}
    monkeypatch.setattr("captcha_server.challenges.flow.site_by_secret", fail)
    reply = app.test_client().post("/siteverify", data=fields)
    assert (reply.status_code, reply.json) == (200, {"success": False, "error-codes": ["internal-error"]})


def test_flask_lists_every_route(app):
    rules = {rule.rule for rule in app.url_map.iter_rules()}
    assert {"/widget/answer", "/siteverify", TURNSTILE, "/admin/", "/admin/lab", "/study/<slug>"} <= rules


@pytest.mark.parametrize(
    ("peer", "headers", "origin", "noticed"),
    [
        ("203.0.113.1", {}, "https://example.com", False),
        ("127.0.0.1", {}, "http://localhost", False),
        ("127.0.0.1", {}, "https://example.com", True),
        ("172.17.0.1", {"X-Forwarded-For": "203.0.113.1"}, "https://example.com", True),
        ("172.17.0.1", {"Forwarded": "for=203.0.113.1"}, "https://example.com", True),
        pytest.param(
            "127.0.0.1",
            {"X-Forwarded-For": "203.0.113.1"},
            "https://example.com",
            False,
            marks=pytest.mark.settings(trusted_proxies=1),
        ),
        pytest.param(
            "127.0.0.1", {}, "https://example.com", True, marks=pytest.mark.settings(trusted_proxies=1)
        ),
    ],
)
def test_an_untrusted_proxy_is_named_in_the_log_and_the_dashboard(
    app, engine, visit, operator, caplog, peer, headers, origin, noticed
):
    site, _ = add_site(engine, ["example.com", "localhost"])
    proxies._warn_once_an_hour.cache_clear()
    body = {"sitekey": site.sitekey, "origin": origin}
    reply = app.test_client().post(
        "/widget/puzzle", json=body, headers=headers, environ_base={"REMOTE_ADDR": peer}
    )
    app.extensions["install"].flow.counters.flush()
    assert reply.status_code == 200
    assert ["CAPTCHA_TRUSTED_PROXIES" in text for text in (caplog.text, operator.get(""))] == [noticed] * 2


def test_a_refusal_says_what_the_site_still_offers(app, engine, settings):
    site, _ = add_site(engine, ["example.com"], contact="help@example.com", proof_route=False)
    left = {"contact": "mailto:help@example.com", "proof_route": False}

    def refusal(origin="https://example.com", sitekey=site.sitekey):
        return app.test_client().post("/widget/puzzle", json={"sitekey": sitekey, "origin": origin}).json

    assert refusal(sitekey="unknown") == {"error": "invalid-sitekey"}
    assert refusal(origin="https://example.org") == {"error": "hostname-not-allowed"} | left
    assert refusal() == {"error": "pool-empty", "preparing": False} | left
    report_presence(engine, settings)
    assert refusal() == {"error": "pool-empty", "preparing": True} | left
