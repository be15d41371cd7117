"""Which requests need a pass, and editing that in the CLI and the dashboard."""

import json
import posixpath
from ipaddress import ip_address
from urllib.parse import unquote

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from captcha_server.challenges.sites import add_site, change_site
from captcha_server.protect.rules import OPEN_BY_DEFAULT, Matcher, Need, Rules, read_rules
from tests.support.operators import refusal

OPEN = "/open/", "/feed.xml", "/*/*/info/refs", "/admin/health", "/café/", "10.0.0.0/8", "2001:db8::/32"
ASK = "/admin", "/open/login", "10.1.0.0/16", "203.0.113.0/24"
MATCHER = Matcher(Rules(open=(*OPEN_BY_DEFAULT, *OPEN, "203.0.113.7/32"), ask=ASK))


@pytest.fixture
def sitekey(engine):
    return add_site(engine, ["example.com"])[0].sitekey


def test_paths_are_open_only_as_written_and_asked_in_any_spelling():
    expected = {
        Need.NOTHING: """/robots.txt /robots.txt?a=../b /%72obots.txt /.well-known/acme-challenge/a /open
            /open/ /open/a/b /open/a%2Fb /open/a..b /open/100%25 /feed.xml /ada/notes/info/refs /admin/health
            /caf%C3%A9/""",
        Need.PASS: """/ /private /opener /OPEN/a /open%2Fa /open;a/b /feed.xml/a /robots.txt;a /administrator
            /ada/info/refs /ada%2Fa/notes/info/refs /ada//info/refs /private?/open/""",
        Need.GRID: """/admin /admin/ /admin/users /ADMIN /%61dmin /./admin /admin;a /admin%2Fusers
            /open//login /open/login /admin/health/a //admin /admin#a /open/../private""",
    }
    for need, uris in expected.items():
        assert {uri: MATCHER.need(uri, None) for uri in uris.split()} == dict.fromkeys(uris.split(), need)


@pytest.mark.parametrize(
    "uri",
    [
        *(
            f"/open/{up}/private"
            for up in ("..", "%2e%2E", ".%2e", "%252e%252e", "%25252e.", "..;a", ".%09.")
        ),
        *("/open/..%2Fprivate", "/open/..\\private", "/open/a%2Fb/../../private", "/private/../open/"),
        *("//open/a", "open/a", "", "*", "https://example.com/open/", "/open/%00"),
    ],
)
def test_a_path_that_apps_could_read_differently_is_never_open(uri):
    assert Matcher(Rules(open=("/open/",))).need(uri, None) is Need.PASS


@settings(max_examples=400)
@example(["/", "login"])
@given(
    st.lists(st.sampled_from(["/", "/", "..", ".", "%2e", "%2F", "%5C", ";", "open", "login"]), max_size=9)
)
def test_no_way_of_resolving_an_open_path_leaves_the_open_part(pieces):
    path = "/open/" + "".join(pieces)
    if MATCHER.need(path, None) is Need.NOTHING:
        for read in (path, unquote(path), unquote(path).replace("\\", "/").replace(";/", "/")):
            segments = posixpath.normpath(read).split("/")
            assert segments[1] == "open"
            assert segments[2:3] != ["login"]


@pytest.mark.parametrize(
    ("address", "uri", "need"),
    [
        ("10.2.0.1", "/private", Need.NOTHING),
        ("::ffff:10.2.0.1", "/private", Need.NOTHING),
        ("2001:db8:1::1", "/private", Need.NOTHING),
        ("::a02:1", "/private", Need.PASS),
        ("10.1.0.1", "/private", Need.GRID),
        ("203.0.113.7", "/private", Need.NOTHING),
        ("10.2.0.1", "/admin", Need.GRID),
        ("203.0.113.8", "/open/a", Need.GRID),
        ("203.0.113.8", "/robots.txt", Need.NOTHING),
    ],
)
def test_the_smallest_network_decides_and_asking_wins(address, uri, need):
    assert MATCHER.need(uri, ip_address(address)) is need


def test_the_commands_edit_rules(cli, engine, sitekey):
    assert "TRUSTED_PROXIES" in cli("protect", "open", sitekey, "/api/", "192.0.2.9/24", "/login").stderr
    cli("protect", "ask", sitekey, "/login", "::ffff:198.51.100.1")
    cli("protect", "remove", sitekey, "/robots.txt")
    cli("protect", "set", sitekey, "--requests", 200)
    change_site(engine, sitekey, difficulty="strict")
    assert json.loads(cli("protect", "show", sitekey, "--json").stdout) == {
        "open": ["/.well-known/", "/api/", "192.0.2.0/24"],
        "ask": ["/login", "198.51.100.1/32"],
        "hours": 24,
        "requests": 200,
    }


def test_a_bad_rule_is_refused_with_its_cause(cli, engine, sitekey):
    for words, cause in [
        (["open", sitekey, "/fine", "api"], "neither a path"),
        (["open", sitekey, "/a/../b"], "not a plain path"),
        (["ask", sitekey, "/a?b=1"], "not a plain path"),
        (["open", sitekey, "/*.css"], "whole segment"),
        (["open", sitekey, "/a\0"], "printable"),
        (["ask", sitekey, *(f"/{n}" for n in range(101))], "at most 100 paths"),
        (["remove", sitekey, "/absent"], "no rule for /absent"),
        (["set", sitekey, "--hours", 0], "1 to 720 hours"),
        (["open", "demo", "/"], "No site has"),
    ]:
        assert cause in cli("protect", *words, fails=True).output
    assert read_rules(engine, sitekey) == Rules()


def test_the_dashboard_edits_rules_and_keeps_a_refused_form(cli, engine, operator, sitekey):
    path = f"sites/{sitekey}/protection"
    assert path in operator.get(f"sites/{sitekey}")
    form = {"open": "/robots.txt\r\n\r\n /<b>/ ", "ask": "10.0.0.0/8", "hours": "2", "requests": "1,000"}
    reply = operator.post(path, 422, **form | {"ask": "/robots.txt"})
    assert "cannot be both" in refusal(reply, "ask")
    assert "/&lt;b&gt;/" in reply.text

    stale = operator.hidden_fields(path, "Save")
    cli("protect", "open", sitekey, "/api/")
    assert "changed elsewhere" in operator.post(path, 422, **form, **stale).text

    operator.post(path, **form, **operator.hidden_fields(path, "Save"))
    assert read_rules(engine, sitekey) == Rules(("/robots.txt", "/<b>/"), ("10.0.0.0/8",), 2, 1000)
    operator.get("sites/demo/protection", 404)
