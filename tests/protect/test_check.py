"""The check and the pass cookie, as a proxy sees them."""

import re
import tomllib
from itertools import cycle, islice

import pytest
from sqlalchemy import Engine, func, select
from sqlalchemy.exc import OperationalError

from captcha_server.challenges.sites import remove_site
from captcha_server.db.schema import spent
from captcha_server.protect.rules import change_rules
from captcha_server.resources import STATIC, TEMPLATES
from captcha_server.web import create_app
from tests.support.pools import rows
from tests.support.visits import Visit

pytestmark = pytest.mark.settings(trusted_proxies=1)

BROWSER = {"Accept": "text/html,*/*;q=0.8"}


class Proxy:
    def __init__(self, app, visit):
        self.client, self.visit = app.test_client(use_cookies=False), visit
        self.sitekey, self.cookie = visit.asking["sitekey"], ""

    def headers(self, **forwarded):
        forwarded = {"Host": "example.com", "Uri": "/", "Proto": "https", "For": "192.0.2.1"} | forwarded
        given = {f"X-Forwarded-{name}": value for name, value in forwarded.items() if value is not None}
        return given | {"Cookie": self.cookie}

    def check(self, headers=(), **forwarded):
        headers = self.headers(**forwarded) | dict(headers)
        return self.client.get(f"/protect/{self.sitekey}/check", headers=headers)

    def allows(self, headers=(), **forwarded):
        return {200: True, 401: False}[self.check(headers, **forwarded).status_code]

    def buy(self, token=None, **forwarded):
        body, headers = {"token": token or self.visit.token()}, self.headers(**forwarded)
        reply = self.client.post(f"/.captcha/protect/{self.sitekey}/pass", json=body, headers=headers)
        self.cookie = reply.headers.get("Set-Cookie", "").partition(";")[0]
        return reply


@pytest.fixture
def proxy(app, visit):
    return Proxy(app, visit)


def test_a_token_buys_one_cookie(proxy, visit):
    assert not proxy.allows()
    assert proxy.allows(Uri="/robots.txt")
    assert not proxy.allows(Uri=None)
    _, *attributes = proxy.buy(token := visit.token()).headers["Set-Cookie"].split("; ")
    assert {"HttpOnly", "Secure", "SameSite=Lax", "Path=/", "Max-Age=86400"} < set(attributes)
    assert proxy.allows()
    assert proxy.buy(token).status_code == 401
    assert not visit.verify(token)["success"]
    assert "Secure" not in proxy.buy(Proto="http").headers["Set-Cookie"]


def test_only_a_live_token_of_this_site_and_hostname_buys_one(proxy, app, engine, visit, advance_clock):
    token, late = visit.token(), visit.token()
    for wrong in ("junk", "\0é", Visit.to_new_site(engine, app).token(), visit.grid()["id"]):
        assert proxy.buy(wrong).status_code == 401
    assert proxy.buy(token, Host="example.org").status_code == 401
    assert proxy.buy(17).status_code == 400
    assert proxy.buy(token).status_code == 204
    advance_clock(301)
    assert proxy.buy(late).status_code == 401


def test_a_pass_is_bound_to_its_site_hostname_and_network(proxy, app, engine, visit):
    proxy.buy()
    assert proxy.allows(For="192.0.2.200", Host="EXAMPLE.com:8443")
    assert not proxy.allows(For="192.0.3.1")
    assert not proxy.allows(For="192.0.2.1, 198.51.100.1")
    assert not proxy.allows(Host="example.org")
    name, value = proxy.cookie.split("=")
    for forged in (value[:-1], value.swapcase(), "", "é", visit.token()):
        assert not proxy.allows({"Cookie": f"{name}={forged}"})
    assert proxy.allows({"Cookie": f"{name}=stale; {name}={value}"})
    other = Proxy(app, Visit.to_new_site(engine, app))
    assert not other.allows({"Cookie": f"captcha-pass-{other.sitekey[:8]}={value}"})


def test_the_end_of_a_pass_is_kept_for_pages_that_are_open(proxy, engine, advance_clock):
    change_rules(engine, proxy.sitekey, hours=1, requests=20)
    proxy.buy()
    assert [proxy.allows(BROWSER) for _ in range(19)] == 18 * [True] + [False]
    assert [proxy.allows(BROWSER, Method="POST") for _ in range(3)] == [True, True, False]
    proxy.buy()
    advance_clock(3300)
    assert (proxy.allows(BROWSER), proxy.allows()) == (False, True)
    advance_clock(300)
    assert not proxy.allows()


def test_workers_share_a_pass_exactly_and_write_once_a_block(each_database, settings, engine, proxy, visit):
    change_rules(engine, proxy.sitekey, requests=402)
    proxy.buy()
    workers, count = [proxy, Proxy(create_app(settings), visit)], select(func.count()).select_from(spent)
    workers[1].cookie, [(before,)] = proxy.cookie, rows(engine, count)
    assert sum(worker.allows() for worker in islice(cycle(workers), 420)) == 402
    assert rows(engine, count) == [(before + 81,)]
    assert not Proxy(create_app(settings), visit).allows({"Cookie": proxy.cookie})


def test_a_pass_outlives_the_database_and_stays_bounded(proxy, engine, advance_clock, monkeypatch):
    def fail(_):
        raise OperationalError("", {}, Exception("connection refused"))

    change_rules(engine, proxy.sitekey, requests=30)
    proxy.buy()
    advance_clock(5)
    with monkeypatch.context() as patch:
        patch.setattr(Engine, "connect", fail)
        assert sum(proxy.allows() for _ in range(40)) == 30
        assert proxy.allows(Uri="/robots.txt")


def test_a_running_server_follows_changes(proxy, engine, advance_clock):
    assert not proxy.allows(Uri="/café/".encode().decode("latin-1"))
    change_rules(engine, proxy.sitekey, open=["/café/"])
    advance_clock(2)
    assert proxy.allows(Uri="/café/".encode().decode("latin-1"))
    remove_site(engine, proxy.sitekey)
    advance_clock(2)
    assert proxy.check(Uri="/caf%C3%A9/").json["error"] == "invalid-sitekey"


@pytest.mark.parametrize(
    "trusted", [True, pytest.param(False, marks=pytest.mark.settings(trusted_proxies=0))]
)
def test_an_open_network_needs_an_address_from_a_trusted_proxy(app, engine, visit, trusted):
    proxy = Proxy(app, visit)
    change_rules(engine, proxy.sitekey, open=["127.0.0.0/8", "10.0.0.0/8"])
    assert proxy.allows(For="10.0.0.1") == proxy.allows(For="10.0.0.1:5000") == trusted
    for address in (None, "", "junk", "192.0.2.1", "10.0.0.1, 192.0.2.1"):
        assert not proxy.allows(For=address)


def test_a_wrong_proxy_setting_lets_nobody_in_and_is_named(proxy, caplog):
    for host in ("example.com.evil.test", "example.com, example.org", "[", "a" * 5000):
        reply = proxy.check(Host=host, Uri="/robots.txt")
        assert (reply.status_code, reply.json["error"]) == (401, "hostname-not-allowed")
    for proxy.sitekey in ("SITEKEY", "demo"):
        assert "names a sitekey that no site has" in proxy.check(Uri="/robots.txt").json["detail"]
    assert "X-Forwarded-Host" in caplog.text


def test_each_kind_of_client_is_told_what_it_can_do(proxy):
    program = proxy.check({"Accept": "application/json, text/html"})
    assert (program.json["error"], program.headers["Cache-Control"]) == ("pass-required", "no-store")
    assert "Your form was not sent" in proxy.check(BROWSER, Method="POST").text
    page = proxy.check(BROWSER | {"Accept-Language": "nl, he-IL;q=0.8, en;q=0.5"}, Uri="//evil.test/").text
    assert '<html lang="he" dir="rtl">' in page
    assert "evil" not in page


def test_the_page_speaks_the_widgets_languages():
    phrases = tomllib.loads((TEMPLATES / "protect.toml").read_text(encoding="utf-8"))
    assert set(phrases) == {file.stem for file in (STATIC / "languages").iterdir()}
    assert all(words.keys() == phrases["en"].keys() for words in phrases.values())


def test_the_protected_hostname_gets_only_visitors_routes(app):
    paths = [rule.rule for rule in app.url_map.iter_rules() if rule.rule.startswith("/.captcha/")]
    assert "/.captcha/widget/frame" in paths
    assert not [path for path in paths if re.search("admin|metrics|siteverify|demo|study|healthz", path)]
    for path in ("/.captcha/../admin/sign-in", "/.captcha/static/../../pyproject.toml"):
        assert app.test_client().get(path).status_code == 404
