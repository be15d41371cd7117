import re
from urllib.parse import urljoin

import pytest
from click.testing import CliRunner
from sqlalchemy import select

from captcha_server.cli import main
from captcha_server.db.schema import secrets, users
from captcha_server.operations.accounts import new_set_up_key
from tests.support.operators import PASSWORD, Operator, add_operator, refusal
from tests.support.pools import add_pictures, rows


def test_nothing_is_reachable_signed_out(app, engine):
    add_pictures(engine, {"ant": 1})
    add_operator(engine)
    stranger = Operator(app)
    routes = [
        (method, re.sub("<.*?>", "missed" if "any(" in rule.rule else "1", rule.rule.removeprefix("/admin")))
        for rule in app.url_map.iter_rules()
        for method in rule.methods
        if rule.rule.startswith("/admin/") and rule.rule not in ("/admin/sign-in", "/admin/set-up")
    ]
    assert ("GET", "/pictures/1.png") in routes
    for method, path in [*routes, ("GET", "/no/such/page")]:
        reply = stranger.client.open(f"/admin{path}", method=method, data={"csrf_token": stranger.token()})
        assert (reply.status_code, urljoin(f"/proxy/admin{path}", reply.location)) == (
            303,
            "/proxy/admin/sign-in",
        )
    assert urljoin("/proxy/admin", stranger.client.get("/admin").location) == "/proxy/admin/"


def test_the_set_up_link_works_once_and_only_the_newest(each_database, app, engine):
    stale, key, first = new_set_up_key(engine), new_set_up_key(engine), Operator(app)
    assert key not in str(rows(engine, select(secrets)))
    for wrong in (stale, ""):
        first.post(f"set-up?key={wrong}", 403, name="eve", password=PASSWORD)
    short = first.post(f"set-up?key={key}", 422, name="Ada", password="short")
    assert "10 to 1,000" in refusal(short, "password")
    assert 'value="Ada"' in short.text
    first.post(f"set-up?key={key}", name="Ada", password=PASSWORD)
    assert "Next steps" in first.get("")
    Operator(app).post(f"set-up?key={key}", 403, name="eve", password=PASSWORD)
    [(name, stored)] = rows(engine, select(users))
    assert (name, stored.startswith("$argon2id$"), new_set_up_key(engine)) == ("ada", True, None)


def test_a_form_needs_its_token_and_pages_have_a_strict_policy(operator):
    assert operator.client.post("/admin/sites", data={"hostnames": "example.com"}).status_code == 400
    reply = operator.client.get("/admin/sites")
    assert "example.com<" not in reply.text
    assert "unsafe" not in reply.headers["Content-Security-Policy"]
    assert "frame-ancestors 'none'" in reply.headers["Content-Security-Policy"]


def test_guessing_is_throttled_but_locks_out_no_known_browser(each_database, app, operator, advance_clock):
    guesser = Operator(app, "198.51.100.1")
    for _ in range(5):
        assert "wrong" in refusal(guesser.post("sign-in", 422, name="ada", password="guess"), "password")
    assert "Too many" in refusal(guesser.post("sign-in", 422, name="ada", password=PASSWORD), "password")
    for address in range(25):
        Operator(app, f"203.0.113.{address}").sign_in(password="guess", status=422)
    Operator(app, "203.0.113.99").sign_in(status=422)
    for _ in range(6):
        Operator(app).sign_in(name="eve", password="guess", status=422)  # From the operator's own address.
    operator.post("sign-out")
    operator.sign_in()
    advance_clock(60)
    guesser.sign_in(" Ada ")


def test_signing_out_and_a_reset_end_a_stolen_cookie(app, operator):
    def with_cookie_of(victim):
        thief = Operator(app)
        thief.client.set_cookie("captcha-dashboard", victim.client.get_cookie("captcha-dashboard").value)
        thief.get("")
        return thief

    thief = with_cookie_of(operator)
    operator.post("sign-out")
    thief.get("", 303)
    thief = with_cookie_of(operator.sign_in())
    assert not CliRunner().invoke(main, ["user", "reset", "ADA"], input="another password\n" * 2).exit_code
    thief.get("", 303)
    log = operator.sign_in(password="another password").get("log")
    assert "user reset" in log
    assert "another password" not in log


@pytest.mark.settings(trusted_proxies=1)
def test_the_cookie_is_secure_behind_tls_and_visitors_get_none(app):
    cookie = (
        app.test_client().get("/admin/sign-in", headers={"X-Forwarded-Proto": "https"}).headers["Set-Cookie"]
    )
    assert {"Secure", "HttpOnly", "SameSite=Lax"} <= set(cookie.split("; "))
    assert "Set-Cookie" not in app.test_client().get("/demo").headers


def test_users_by_command(cli):
    assert not CliRunner().invoke(main, ["user", "add", "bo"], input=f"{PASSWORD}\n" * 2).exit_code
    assert "already" in CliRunner().invoke(main, ["user", "add", "BO"], input=f"{PASSWORD}\n" * 2).stderr
    assert cli("user", "list").stdout == "bo\n"
    cli("user", "remove", "bo")
    assert "no user" in cli("user", "remove", "bo", fails=True).stderr
