"""The HTTP API, on gunicorn as `serve` runs it."""

import re
import select
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import cycle

import pytest

from captcha_server.challenges.sites import add_site
from captcha_server.db import changing_pool
from captcha_server.db.schema import tile_pictures
from captcha_server.pool.admission import MAX_TILE_BYTES
from captcha_server.pool.supplies import DEMO, SCENES
from captcha_server.web.protocols import PROTOCOLS
from tests.support.pools import add_pictures, stock_plain_scenes, stock_without_noise
from tests.support.servers import serving
from tests.support.visits import Visit, solved

STEPS = ("puzzle", "free-pass", "challenge", "answer", "proof", "proof-answer")
ASKING = {"sitekey": "demo", "origin": "http://localhost"}


@pytest.fixture
def client(engine):
    with serving("--no-generator", "--workers", "1") as server:
        yield server.client()


@pytest.fixture
def stocked(engine):
    for supply in (SCENES, DEMO):
        stock_plain_scenes(engine, supply)


@pytest.fixture
def visit(engine, client):
    add_pictures(engine, {"ant": 6, "bee": 6})
    stock_without_noise(engine)
    site, secret = add_site(engine, ["example.com"])
    return Visit(engine, lambda path, body, _: client.post(path, json=body).json, site.sitekey, secret)


@pytest.fixture
def fields(visit):
    """What a site's server holds after its visitor has passed."""
    return {"secret": visit.secret, "response": visit.token(), "remoteip": "None", "unknown": "ignored"}


def test_an_empty_pool_is_a_503_and_the_demo_shows_progress(client, request):
    assert client.get("/healthz").status_code == 200
    for reply in (client.get("/readyz"), client.post("/widget/puzzle", json=ASKING)):
        assert (reply.status_code, "Retry-After" in reply.headers) == (503, True)
    assert "<progress" in client.get("/demo").text
    request.getfixturevalue("stocked")
    assert client.get("/readyz").status_code == 200
    assert "<progress" not in client.get("/demo").text


def test_the_largest_grid_is_one_uncached_response_under_100_kb(client, engine, stocked):
    with changing_pool(engine) as connection:
        connection.execute(tile_pictures.update().values(jpeg=bytes(MAX_TILE_BYTES)))
    work = solved(client.post("/widget/puzzle", json=ASKING).json["task"])
    reply = client.post("/widget/challenge", json=ASKING | work)
    assert " ".join(reply.json) == "id category language question tiles expires_in step steps next"
    assert len(reply.data) < 100_000
    assert reply.headers["Cache-Control"] == "no-store"
    assert "Set-Cookie" not in reply.headers


@pytest.mark.parametrize(
    ("path", "reused", "extras"),
    [
        ("/siteverify", "already-seen-response", {}),
        ("/recaptcha/api/siteverify", "timeout-or-duplicate", {}),
        ("/turnstile/v0/siteverify", "timeout-or-duplicate", {"action": "", "cdata": ""}),
    ],
)
def test_siteverify_passes_a_token_once_however_it_is_sent(client, visit, path, reused, extras):
    for way, options in (
        ("data", {"method": "POST"}),
        ("data", {"method": "POST", "content_type": "multipart/form-data"}),
        ("json", {"method": "POST"}),
        ("query_string", {"method": "GET"}),
        ("query_string", {"method": "POST", "content_type": "application/json"}),
    ):
        fields = {"secret": visit.secret, "response": visit.token(), "remoteip": "None", "unknown": "ignored"}
        first, second = (client.open(at, **options, **{way: fields}).json for at in (path, f"{path}/"))
        assert re.fullmatch(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ", first.pop("challenge_ts"))
        assert (
            first == {"success": True, "hostname": "example.com", "route": "grid", "error-codes": []} | extras
        )
        assert second == {"success": False, "error-codes": [reused]}
        assert re.fullmatch(r"[\w-]{100,2048}", fields["response"])


def test_siteverify_refuses_with_200_and_a_code(each_database, client, fields):
    cases = [
        ({}, "missing-input-secret"),
        ({"data": fields | {"secret": "\0é"}}, "invalid-input-secret"),
        ({"json": fields | {"response": None}}, "missing-input-response"),
        ({"data": fields | {"response": "é" + fields["response"]}}, "invalid-input-response"),
        ({"data": fields | {"response": "x" * 10**6}}, "bad-request"),
        ({"json": fields | {"response": "x" * 10**6}}, "bad-request"),
        ({"json": {"secret": ["list"]}}, "bad-request"),
        ({"data": b'{"secret": "\\ud800"}', "content_type": "application/json"}, "bad-request"),
        ({"data": b"\xff", "content_type": "multipart/form-data"}, "missing-input-secret"),
    ]
    for options, code in cases:
        reply = client.post("/siteverify", **options)
        assert (reply.status_code, reply.json) == (200, {"success": False, "error-codes": [code]})
    assert client.post("/siteverify", data=fields).json["success"] is True


def test_malformed_and_oversized_requests_get_a_4xx(each_database, client, stocked):
    answer = ASKING | {"challenge": "x", "selected": [0], "puzzle": "x", "solution": []}
    bodies = [b"", b"\xff", b"[]", b'{"sitekey": "\xff"}', b'{"a":' + b"[" * 16_000, b" " * 10**6]
    changes = [
        {"sitekey": "\0"},
        {"sitekey": 1},
        {"origin": "null null"},
        {"origin": "http://["},
        {"origin": ""},
        {"action": "x" * 33},
        {"cdata": "\n"},
        {"protocol": "other"},
    ]
    for path in (f"/widget/{name}" for name in STEPS):
        replies = [client.post(path, data=body) for body in bodies]
        replies += [client.post(path, json=answer | change) for change in changes]
        assert all(400 <= reply.status_code < 500 and reply.json["error"] for reply in replies)
    for selected in ([9], [-1], [True], ["0"], [0.5], [0] * 10, None):
        assert (
            client.post("/widget/answer", json=answer | {"selected": selected}).json["error"] == "bad-request"
        )


def test_the_demo_refuses_a_missing_token_and_another_sites(client, fields):
    for token, code in (("", "missing-input-response"), (fields["response"], "invalid-input-response")):
        page = client.post("/demo", data={"h-captcha-response": token}).text
        assert "Not verified" in page
        assert code in page


TURNSTILE, RECAPTCHA = "/turnstile/v0/siteverify", "/recaptcha/api/siteverify"


def test_turnstile_echoes_its_data_and_a_retry_with_the_same_key_succeeds(each_database, visit):
    token = visit.token(protocol="turnstile", action="a" * 32, cdata="c" * 255)
    key, other = "6f1c2f0e-6a51-4c3e-9d2b-0a8f7c1d5e44", "00000000-6a51-4c3e-9d2b-0a8f7c1d5e44"
    assert len(token) <= 2048
    assert visit.verify(token, TURNSTILE, idempotency_key="soon")["error-codes"] == ["bad-request"]
    first, again = (visit.verify(token, TURNSTILE, idempotency_key=key) for _ in range(2))
    assert first == again
    assert (first["success"], first["action"], first["cdata"]) == (True, "a" * 32, "c" * 255)
    for path, fields in (
        (TURNSTILE, {"idempotency_key": other}),
        (TURNSTILE, {}),
        (RECAPTCHA, {"idempotency_key": key}),
    ):
        assert visit.verify(token, path, **fields)["error-codes"] == ["timeout-or-duplicate"]


@pytest.mark.parametrize("opted_in", [False, pytest.param(True, marks=pytest.mark.settings(test_keys=True))])
def test_the_vendors_test_keys_pass_only_by_choice(client, visit, opted_in):
    for protocol in PROTOCOLS.values():
        reply = client.post("/widget/puzzle", json=ASKING | {"sitekey": protocol.test_sitekeys[0]}).json
        assert reply.get("token") == (protocol.test_token if opted_in else None)
        verdict = visit.verify(protocol.test_token, protocol.verify, secret=protocol.test_secret)
        assert (verdict["success"], verdict.get("route")) == ((True, "test") if opted_in else (False, None))
        assert not visit.verify(protocol.test_token, protocol.verify)["success"]


def test_no_reply_but_a_static_file_may_be_cached(client, visit):
    for path in STEPS:
        assert client.post(f"/widget/{path}", json=ASKING).headers["Cache-Control"] == "no-store"
        assert client.get(f"/widget/{path}").status_code == 405
    assert visit.grid()["id"] != visit.grid()["id"]


def test_idle_and_slow_connections_hold_up_nobody(engine, stocked):
    """With one worker, any one of them that blocked it would make the visit time out."""
    openings = [
        b"",
        b"GET /healthz HT",
        b"POST /siteverify HTTP/1.1\r\nHost: a\r\nContent-Length: 90\r\n\r\nsec",
    ]
    site, secret = add_site(engine, ["localhost"])
    with serving("--no-generator", "--workers", "1") as server, ExitStack() as connections:
        address = "127.0.0.1", int(server.url.rpartition(":")[2])
        waiting = [connections.enter_context(socket.create_connection(address)) for _ in range(300)]
        for connection, opening in zip(waiting, cycle(openings)):
            connection.sendall(opening)
        visit = server.visit(engine, site.sitekey, secret)
        assert visit.verify(visit.token())["success"]
        poll = select.poll()
        for connection in waiting:
            poll.register(connection, select.POLLIN)
        assert not poll.poll(0)  # None has been answered or dropped yet.
        waiting[2].shutdown(socket.SHUT_WR)
        assert b"bad-request" in waiting[2].makefile("rb").read()


def test_two_workers_never_give_more_free_passes_than_a_client_has(each_database, engine, stocked):
    site, secret = add_site(engine, ["localhost"], puzzle="auto")
    with serving("--no-generator", "--workers", "2") as server, ThreadPoolExecutor(30) as threads:
        visit = server.visit(engine, site.sitekey, secret)
        saved = [visit.work() for _ in range(15)]
        scored = [visit.free_pass(protocol="recaptcha-v3") for _ in range(15)]
        bought = threads.map(lambda work: "token" in visit.ask("free-pass", **work), saved)
        verified = threads.map(lambda token: visit.verify(token, RECAPTCHA)["success"], scored)
        assert sum(bought) + sum(verified) == 8
