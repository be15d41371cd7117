"""Prometheus metrics. They come from the database, so every worker and node reports the whole install."""

import hmac
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate

from flask import Blueprint, Response, request
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.exposition import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from sqlalchemy import Connection, func, select

from captcha_server.audit.records import audits_of
from captcha_server.challenges.counters import MICROSECONDS, REPLY_BINS
from captcha_server.challenges.traffic import totals_by
from captcha_server.db.schema import jobs, recipes, replies, tiles, traffic
from captcha_server.pool.serving import servable
from captcha_server.pool.supplies import serving_supply
from captcha_server.pool.tiles import is_worn
from captcha_server.settings import Settings
from captcha_server.tasks.jobs import State
from captcha_server.tasks.presence import running_generators
from captcha_server.web.install import install

_TRAFFIC = {
    "free_passes": "Tokens given without a grid.",
    "grids": "Grids released.",
    "passes": "Challenges passed with pictures.",
    "failures": "Challenges answered wrongly.",
    "proofs": "Challenges passed without pictures.",
}


blueprint = Blueprint("metrics", __name__)


@blueprint.get("/metrics")
def metrics() -> Response:
    given, token = request.authorization and request.authorization.token, install.settings.metrics_token
    if not (given and token and hmac.compare_digest(given.encode(), token.encode())):
        advice = "Set CAPTCHA_METRICS_TOKEN on the server, and send it as a bearer token.\n"
        return Response(advice, 401, {"WWW-Authenticate": "Bearer"}, mimetype="text/plain")
    with install.engine.connect() as connection:
        text = generate_latest(_Collector(connection, install.settings))
    return Response(text, content_type=CONTENT_TYPE_PLAIN_0_0_4)


@dataclass(frozen=True)
class _Collector:
    connection: Connection
    settings: Settings

    def collect(self) -> Iterator[Metric]:
        yield from self._traffic()
        yield from self._replies()
        yield from self._pool()

    def _traffic(self) -> Iterator[Metric]:
        by_site = totals_by(self.connection, traffic.c.sitekey)
        for name, meaning in _TRAFFIC.items():
            family = CounterMetricFamily(f"captcha_{name}", meaning, labels=["sitekey"])
            for sitekey, totals in by_site.items():
                family.add_metric([sitekey], totals[name])
            yield family

    def _replies(self) -> Iterator[Metric]:
        outcomes: Counter[tuple[str, str]] = Counter()
        times: dict[str, Counter[str]] = defaultdict(Counter)
        for endpoint, outcome, measure, amount in self.connection.execute(select(replies)):
            times[endpoint][measure] += amount
            outcomes[endpoint, outcome] += 0 if measure == MICROSECONDS else amount
        counts = CounterMetricFamily("captcha_replies", "API replies.", labels=["endpoint", "outcome"])
        for labels, count in outcomes.items():
            counts.add_metric(labels, count)
        seconds = HistogramMetricFamily("captcha_reply_seconds", "Time to reply.", labels=["endpoint"])
        for endpoint, amounts in times.items():
            buckets = list(zip(REPLY_BINS, accumulate(amounts[limit] for limit in REPLY_BINS), strict=True))
            seconds.add_metric([endpoint], buckets, amounts[MICROSECONDS] / 10**6)
        yield from (counts, seconds)

    def _pool(self) -> Iterator[Metric]:
        connection = self.connection
        supply = serving_supply(connection)
        stock, generators = servable(connection, supply.corpus), running_generators(connection)
        serving = stock.recipe_for() or 0
        audit = audits_of(connection, supply).get(serving)
        stored, worn = connection.execute(
            select(func.count(), func.count().filter(is_worn(self.settings))).select_from(tiles)
        ).one()
        gauges = {
            "sources_in_service": (
                "Sources that the serving recipe can show.",
                stock.sizes.get(serving, 0),
            ),
            "tiles": ("Stored tiles.", stored),
            "worn_tiles": ("Tiles that are due for replacement.", worn),
            "generators": ("Running generators.", len(generators)),
            "tiles_an_hour": ("Their recent rate.", sum(row.tiles_an_hour or 0 for row in generators)),
            "failing_recipes": (
                "Recipes with an error.",
                connection.scalar(select(func.count(recipes.c.fault))),
            ),
            "open_jobs": (
                "Dashboard jobs and audits that wait or run.",
                connection.scalar(select(func.count()).where(jobs.c.state == State.OPEN)),
            ),
            "solver_pass_rate": (
                "The latest audit's best.",
                audit.report.strongest.rate.value if audit else None,
            ),
        }
        for name, (meaning, value) in gauges.items():
            yield GaugeMetricFamily(f"captcha_{name}", meaning, value)
