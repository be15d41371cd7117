import json
import logging
from collections import Counter

import pytest
import requests
from prometheus_client.parser import text_string_to_metric_families
from sqlalchemy import func, select
from sqlalchemy.exc import OperationalError

from captcha_server.challenges.sites import add_site
from captcha_server.challenges.traffic import Slot, add_traffic, roll_up, this_hour, totals
from captcha_server.db.schema import tiles, traffic
from captcha_server.logs import Discretion
from tests.support.pools import add_pictures, rows, stock_without_noise
from tests.support.servers import eventually, serving

TOKEN = "a-token-for-this-test"


def scrape(url):
    text = requests.get(f"{url}/metrics", headers={"Authorization": f"Bearer {TOKEN}"}, timeout=60).text
    families = text_string_to_metric_families(text)
    return {(s.name, *sorted(s.labels.values())): s.value for family in families for s in family.samples}


@pytest.mark.parametrize(
    "is_set", [False, pytest.param(True, marks=pytest.mark.settings(metrics_token=TOKEN))]
)
def test_metrics_need_their_token(app, is_set):
    for header in ("", "Bearer ", "Bearer wrong", "Bearer é", "Bearer None", f"Bearer {TOKEN}"):
        status = app.test_client().get("/metrics", headers={"Authorization": header}).status_code
        assert status == (200 if is_set and TOKEN in header else 401)


def test_metrics_sum_all_workers_and_the_log_tells_nothing_of_visitors(
    each_database, engine, monkeypatch, tmp_path
):
    add_pictures(engine, {"ant": 6, "bee": 6})
    stock_without_noise(engine)
    site, secret = add_site(engine, ["localhost"])
    monkeypatch.setenv("CAPTCHA_METRICS_TOKEN", TOKEN)
    monkeypatch.setenv("CAPTCHA_LOG_FORMAT", "json")
    with (
        (tmp_path / "log").open("w") as log,
        serving("--no-generator", "--workers", "3", stderr=log) as server,
    ):
        visit = server.visit(engine, site.sitekey, secret)
        tokens = [visit.token() for _ in range(10)]
        for token in [*tokens, tokens[0]]:
            requests.get(f"{server.url}/siteverify", params={"secret": secret, "response": token}, timeout=60)
        assert requests.get(f"{server.url}/demo?secret={secret * 200}", timeout=60).status_code == 414
        expected = {
            ("captcha_passes_total", site.sitekey): 10,
            ("captcha_replies_total", "ok", "siteverify"): 10,
            ("captcha_replies_total", "already-seen-response", "siteverify"): 1,
            ("captcha_reply_seconds_bucket", "+Inf", "challenge"): 10,
            ("captcha_sources_in_service",): 12,
        }
        eventually(lambda: expected.items() <= scrape(server.url).items())
    text = (tmp_path / "log").read_text()
    assert {json.loads(line)["level"] for line in text.splitlines()} == {"WARNING"}
    assert not any(private in text for private in (secret, *tokens, visit.address, "127.0.0.1"))


def test_the_log_cuts_query_strings_and_repeats():
    def record(seconds):
        made = logging.LogRecord("", logging.ERROR, "", 0, "Failed: %s", ("/siteverify?secret=0x1",), None)
        made.created += seconds
        return made

    discretion, first = Discretion(), record(0)
    assert [discretion.filter(each) for each in (first, record(1), record(11))] == [True, False, True]
    assert first.getMessage() == "Failed: /siteverify"


def test_counts_outlast_an_outage(visit, app, engine, monkeypatch):
    def unreachable(*_):
        raise OperationalError("", {}, Exception("disk full"))

    ledger = app.extensions["install"].flow.counters
    with monkeypatch.context() as outage:
        outage.setattr("captcha_server.challenges.counters.add_traffic", unreachable)
        visit.token()
        ledger.flush()
    visit.token()
    ledger.flush()
    assert rows(engine, select(func.sum(traffic.c.passes))) == [(2,)]
    assert rows(engine, select(func.sum(tiles.c.showings))) == [(18,)]


def test_years_of_traffic_keep_their_totals_in_a_bounded_table(each_database, engine, advance_clock):
    sizes = []
    for _ in range(3):
        advance_clock(450 * 24 * 3600)
        with engine.begin() as connection:
            hours = range(this_hour(), this_hour() - 450 * 24, -6)
            add_traffic(connection, {Slot(hour, "site", 1): Counter(grids=1) for hour in hours})
            roll_up(connection)
        sizes.append(len(rows(engine, select(traffic))))
    assert sizes[0] == sizes[2] < 500
    with engine.connect() as connection:
        assert (totals(connection, 10**6)["grids"], totals(connection, 30 * 24)["grids"]) == (5400, 120)
