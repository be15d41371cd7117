import re

import pytest

from captcha_server.challenges.sites import add_site
from captcha_server.db import changing_pool
from captcha_server.db.schema import tile_pictures
from captcha_server.pool.admission import MAX_TILE_BYTES
from captcha_server.web import create_app
from tests.support.pools import add_pictures, right_answer, stock_without_noise

ASKING = {"sitekey": "demo", "origin": "http://localhost"}


@pytest.fixture
def client(engine, settings):
    app = create_app(settings)
    yield app.test_client()
    app.extensions["gate"].ledger.flush()


@pytest.fixture
def stocked(engine):
    add_pictures(engine, {"ant": 6, "bee": 6})
    stock_without_noise(engine)


@pytest.fixture
def fields(client, engine, stocked):
    """What a site's server holds after its visitor has passed."""
    site, secret = add_site(engine, ["example.com"])
    asking = {"sitekey": site.sitekey, "origin": "https://example.com"}
    grid = client.post("/widget/challenge", json=asking).json
    answer = {"challenge": grid["id"], "selected": right_answer(engine, grid["category"], grid["tiles"])}
    token = client.post("/widget/answer", json=asking | answer).json["token"]
    return {"secret": secret, "response": token, "remoteip": "None", "unknown": "ignored"}


def test_an_empty_pool_is_a_503_and_the_demo_shows_progress(client, request):
    assert client.get("/healthz").status_code == 200
    for reply in (client.get("/readyz"), client.post("/widget/challenge", json=ASKING)):
        assert (reply.status_code, "Retry-After" in reply.headers) == (503, True)
    assert "<progress" in client.get("/demo").text
    request.getfixturevalue("stocked")
    assert client.get("/readyz").status_code == 200
    assert "<progress" not in client.get("/demo").text


def test_the_largest_grid_is_one_uncached_response_under_100_kb(client, engine, stocked):
    with changing_pool(engine) as connection:
        connection.execute(tile_pictures.update().values(jpeg=bytes(MAX_TILE_BYTES)))
    reply = client.post("/widget/challenge", json=ASKING)
    assert set(reply.json) == {"id", "category", "tiles", "expires_in"}
    assert len(reply.data) < 100_000
    assert reply.headers["Cache-Control"] == "no-store"
    assert "Set-Cookie" not in reply.headers


@pytest.mark.parametrize("way", ["form", "multipart", "json", "query", "posted query"])
def test_siteverify_passes_a_token_once_however_it_is_sent(client, fields, way):
    options = {
        "form": {"method": "POST", "data": fields},
        "multipart": {"method": "POST", "data": fields, "content_type": "multipart/form-data"},
        "json": {"method": "POST", "json": fields},
        "query": {"method": "GET", "query_string": fields},
        "posted query": {"method": "POST", "query_string": fields, "content_type": "application/json"},
    }[way]
    first, second = (client.open("/siteverify", **options).json for _ in range(2))
    assert re.fullmatch(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ", first.pop("challenge_ts"))
    assert first == {"success": True, "hostname": "example.com", "error-codes": []}
    assert second == {"success": False, "error-codes": ["already-seen-response"]}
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
    answer = ASKING | {"challenge": "x", "selected": [0]}
    bodies = [b"", b"\xff", b"[]", b'{"sitekey": "\xff"}', b'{"a":' + b"[" * 16_000, b" " * 10**6]
    changes = [
        {"sitekey": "\0"},
        {"sitekey": 1},
        {"origin": "null null"},
        {"origin": "http://["},
        {"origin": ""},
    ]
    for path in ("/widget/challenge", "/widget/answer"):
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
