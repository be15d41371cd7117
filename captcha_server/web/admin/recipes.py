"""Saved recipes: comparing, activating and rolling back."""

from typing import Any

from flask import Blueprint, abort, redirect, render_template, request, url_for
from sqlalchemy import func, select
from werkzeug import Response

from captcha_server.audit.approval import read_verdicts
from captcha_server.audit.records import audits_of
from captcha_server.challenges.sites import list_sites, listed_site
from captcha_server.db.schema import tiles
from captcha_server.pool.recipe_book import SavedRecipe, activate_recipe, list_recipes, roll_back
from captcha_server.pool.serving import chosen_recipes, servable
from captcha_server.pool.supplies import default_supply
from captcha_server.recipes.variation import flattened
from captcha_server.tasks.presence import running_generators
from captcha_server.web.admin.forms import field, refused_on
from captcha_server.web.install import install

blueprint = Blueprint("recipes", __name__)


@blueprint.get("/recipes")
def page() -> str:
    state = _state()
    compared = [
        saved for key, saved in state["recipes"].items() if key in request.args.getlist("compare", int)
    ]
    values = [flattened(saved.recipe) for saved in compared]
    names = dict.fromkeys(name for settings in values for name in settings)
    rows = {name: [settings.get(name) for settings in values] for name in names}
    differences = {name: row for name, row in rows.items() if row.count(row[0]) < len(row)}
    return render_template("admin/recipes.html", compared=compared, differences=differences, **state)


@blueprint.get("/recipes/<id:recipe_id>")
def one(recipe_id: int) -> str:
    saved = _saved(recipe_id)
    with install.engine.connect() as connection:
        made = connection.scalar(select(func.count()).where(tiles.c.recipe_id == recipe_id))
        return render_template(
            "admin/recipe.html",
            saved=saved,
            made=made,
            values=flattened(saved.recipe),
            generators=running_generators(connection),
            **_state(),
        )


@blueprint.post("/recipes/<id:recipe_id>")
@refused_on(one)
def activate(recipe_id: int) -> Response:
    saved = _saved(recipe_id)
    with field("site") as sitekey:
        whom = _whom(sitekey)
    activate_recipe(install.engine, saved, sitekey)
    install.changed(f"Activated recipe {saved} for {whom}.")
    return redirect(url_for(".one", recipe_id=recipe_id), 303)


@blueprint.post("/recipes")
@refused_on(page)
def go_back() -> Response:
    sitekey = request.form.get("follow") or request.form.get("back", "")
    whom = _whom(sitekey)
    if request.form.get("follow"):
        activate_recipe(install.engine, None, sitekey)
        install.changed(f"Set {whom} to follow the active recipe.")
    else:
        install.changed(f"Rolled {whom} back to {roll_back(install.engine, sitekey) or 'the active recipe'}.")
    return redirect(url_for(".page"), 303)


def _saved(recipe_id: int) -> SavedRecipe:
    return next((saved for saved in list_recipes(install.engine) if saved.id == recipe_id), None) or abort(
        404
    )


def _whom(sitekey: str) -> str:
    return listed_site(install.engine, sitekey).hostnames[0] if sitekey else "all sites"


def _state() -> dict[str, Any]:
    recipes = {saved.id: saved for saved in reversed(list_recipes(install.engine))}
    with install.engine.connect() as connection:
        supply = default_supply(connection)
        return {
            "recipes": recipes,
            "sites": list_sites(install.engine),
            "supply": supply,
            "stock": servable(connection, supply.corpus),
            "chosen": chosen_recipes(connection),
            "verdicts": read_verdicts(connection, supply),
            "audits": audits_of(connection, supply),
        }
