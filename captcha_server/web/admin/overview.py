"""The first page: traffic, the pool's health, and what needs the operator's attention."""

from datetime import UTC, datetime
from typing import Any

from flask import Blueprint, render_template, request
from sqlalchemy import select

from captcha_server.audit.approval import read_verdicts
from captcha_server.audit.records import audits_of
from captcha_server.challenges.difficulty import DIFFICULTIES
from captcha_server.challenges.limits import ways_in
from captcha_server.challenges.sites import DEMO_SITE, list_sites, strictest_difficulty
from captcha_server.challenges.traffic import HOUR, Totals, summed, this_hour, totals, totals_by
from captcha_server.corpus.readiness import shortage
from captcha_server.db.schema import changes, traffic
from captcha_server.operations.pool_health import pool_health
from captcha_server.pool.recipe_book import list_recipes
from captcha_server.pool.supplies import SUPPLIES
from captcha_server.tasks.presence import running_generators
from captcha_server.web.admin.charts import Series, chart
from captcha_server.web.admin.forms import paged, row_id
from captcha_server.web.install import install
from captcha_server.web.proxies import proxy_warning

blueprint = Blueprint("overview", __name__)
_SPANS = {1: "24 hours", 7: "7 days", 30: "30 days", 365: "Year"}


@blueprint.get("/")
def page() -> str:
    days = days if (days := request.args.get("days", 7, int)) in _SPANS else 7
    step = 1 if days == 1 else 24
    slots = range(this_hour() // step - 24 * days // step + 1, this_hour() // step + 1)
    chosen = [traffic.c.hour >= slots[0] * step]
    if sitekey := request.args.get("site"):
        chosen.append(traffic.c.sitekey == sitekey)
    if recipe_id := request.args.get("recipe", type=row_id):
        chosen.append(traffic.c.recipe_id == recipe_id)
    sites, recipes = list_sites(install.engine), {saved.id: saved for saved in list_recipes(install.engine)}
    with install.engine.connect() as connection:
        over_time = totals_by(connection, traffic.c.hour // step, *chosen)
        health = pool_health(connection, install.settings)
        supply = SUPPLIES[health.corpus]
        audit = audits_of(connection, supply).get(health.recipe_id or 0)
        easiest = min(sites or [DEMO_SITE], key=lambda site: (not site.proof_route, site.level.proof_work))
        difficulty = DIFFICULTIES[strictest_difficulty(connection)]
        return render_template(
            "admin/overview.html",
            spans=_SPANS,
            days=days,
            sites={site.sitekey: site.hostnames[0] for site in sites} | {DEMO_SITE.sitekey: "The demo"},
            recipes=recipes,
            total=summed(over_time),
            by_site=totals_by(connection, traffic.c.sitekey, *chosen),
            by_recipe=totals_by(connection, traffic.c.recipe_id, traffic.c.recipe_id > 0, *chosen),
            week=totals(connection, 7 * 24),
            health=health,
            shortage=shortage(connection),
            verdict=read_verdicts(connection, supply).get(health.active_id or 0),
            generators=running_generators(connection),
            audit=audit,
            proxy_warning=proxy_warning(connection),
            ways=ways_in(
                install.settings, easiest, difficulty, audit.report.strongest.rate.value if audit else None
            ),
            **_charts(
                [over_time.get(slot, Totals()) for slot in slots], [slot * step for slot in slots], step
            ),
        )


@blueprint.get("/log")
def log() -> str:
    with install.engine.connect() as connection:
        return render_template(
            "admin/log.html", page=paged(connection, select(changes).order_by(changes.c.id.desc()), 100)
        )


def _charts(parts: list[Totals], hours: list[int], step: int) -> dict[str, Any]:
    labels = [
        datetime.fromtimestamp(hour * HOUR, UTC).strftime("%H:00" if step == 1 else "%d %b") for hour in hours
    ]
    outcomes = [
        Series("Passed", [part["passes"] for part in parts]),
        Series("Failed", [part["failures"] for part in parts]),
        Series("Unanswered", [part.unanswered for part in parts]),
    ]
    times = Series("Median", [part.median_seconds and round(part.median_seconds, 1) for part in parts])
    return {
        "outcomes": chart("bar", "UTC", "Challenges", outcomes, labels),
        "times": chart("line", "UTC", "Seconds", [times], labels),
    }
