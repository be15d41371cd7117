"""Starting audits and reading them."""

from flask import Blueprint, redirect, render_template, request, url_for
from werkzeug import Response

from captcha_server.audit.records import audits_of, is_current
from captcha_server.balance import MIN_PAIRS
from captcha_server.db.schema import jobs
from captcha_server.pool.recipe_book import list_recipes
from captcha_server.pool.supplies import FOR_SITES, SUPPLIES, Supply, default_supply
from captcha_server.tasks.jobs import Kind, find_job
from captcha_server.tasks.presence import running_generators
from captcha_server.web.admin.forms import refused_on, row_id, whole_number
from captcha_server.web.install import install

blueprint = Blueprint("audits", __name__)


@blueprint.get("/audit")
def page() -> str:
    recipes = list_recipes(install.engine)
    with install.engine.connect() as connection:
        supply = chosen_supply()
        audits = audits_of(connection, supply)
        return render_template(
            "admin/audit.html",
            audits=audits,
            shown=audits.get(request.args.get("recipe", 0, int)) or next(iter(audits.values()), None),
            recipes=recipes,
            job=find_job(connection, jobs.c.kind == Kind.AUDIT),
            generators=running_generators(connection),
            supply=supply,
            is_current=lambda audit: is_current(connection, supply, audit),
        )


@blueprint.post("/audit")
@refused_on(page)
def start() -> Response:
    install.start(
        Kind.AUDIT,
        recipe_id=request.form.get("recipe", type=row_id),
        sample_size=whole_number("sample", 2 * MIN_PAIRS, 2400),
        supply=(supply := chosen_supply()).corpus,
        fine_tune="fine_tune" in request.form,
        asked_in_words=2 * MIN_PAIRS * ("words" in request.form),
    )
    install.changed("Started an audit.", announce=False)
    return redirect(url_for(".page", pictures=supply.corpus), 303)


def chosen_supply(otherwise: str | None = None) -> Supply:
    """The supply that the address or the form names."""
    if (name := request.values.get("pictures", otherwise)) in FOR_SITES:
        return SUPPLIES[name]
    with install.engine.connect() as connection:
        return default_supply(connection)
