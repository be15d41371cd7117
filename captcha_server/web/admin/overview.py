"""The first page: each site's verdict, the traffic, and the health of the pool and its generators."""

from datetime import UTC, datetime
from typing import Any

from flask import Blueprint, render_template, request
from sqlalchemy import select

from captcha_server.balance import GRID_SIZE
from captcha_server.challenges.sites import DEMO_SITE
from captcha_server.challenges.traffic import HOUR, Totals, summed, this_hour, totals, totals_by
from captcha_server.db.schema import changes, traffic
from captcha_server.operations.site_verdicts import read_state
from captcha_server.pool.supplies import OWN, SCENES
from captcha_server.tasks.presence import running_generators
from captcha_server.web.admin.formats import Series, chart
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
    state = read_state(install.engine, install.settings)
    with install.engine.connect() as connection:
        over_time = totals_by(connection, traffic.c.hour // step, *chosen)
        generators = running_generators(connection)
        return render_template(
            "admin/overview.html",
            spans=_SPANS,
            days=days,
            state=state,
            scenes=state.pools[SCENES],
            own=state.pools[OWN],
            sites={site.sitekey: site.hostnames[0] for site in state.sites} | {DEMO_SITE.sitekey: "The demo"},
            total=summed(over_time),
            by_site=totals_by(connection, traffic.c.sitekey, *chosen),
            by_recipe=totals_by(connection, traffic.c.recipe_id, traffic.c.recipe_id > 0, *chosen),
            week=totals(connection, 7 * 24),
            generators=generators,
            # A passed grid reveals the labels of all its scenes, so they all need replacing.
            visitors_an_hour=sum(generator.tiles_an_hour or 0 for generator in generators) / GRID_SIZE,
            proxy_warning=proxy_warning(connection),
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
        Series("Passed with no grid", [part["free_passes"] + part["proofs"] for part in parts]),
    ]
    times = Series("Median", [part.median_seconds and round(part.median_seconds, 1) for part in parts])
    return {
        "outcomes": chart("bar", "UTC", "Challenges", outcomes, labels),
        "times": chart("line", "UTC", "Seconds", [times], labels),
    }
