"""Saved recipes: comparing, activating and rolling back."""

from typing import Any

from flask import Blueprint, abort, redirect, render_template, request, url_for
from werkzeug import Response

from captcha_server.challenges.sites import listed_site
from captcha_server.operations.site_verdicts import read_state
from captcha_server.pool.recipe_book import (
    SavedRecipe,
    activate_recipe,
    earlier_recipes,
    list_recipes,
    roll_back,
)
from captcha_server.pool.serving import chosen_recipes
from captcha_server.recipes.variation import flattened, settings_of
from captcha_server.web.admin.forms import field, refuse_if_changed, refused_on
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
    return render_template(
        "admin/recipe.html",
        saved=saved,
        values=flattened(saved.recipe),
        schemas=settings_of(saved.recipe),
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
        with install.engine.connect() as connection:
            refuse_if_changed({f"back {sitekey}": earlier_recipes(connection).get(sitekey)})
        install.changed(f"Rolled {whom} back to {roll_back(install.engine, sitekey) or 'the active recipe'}.")
    return redirect(url_for(".page"), 303)


def _saved(recipe_id: int) -> SavedRecipe:
    return next((saved for saved in list_recipes(install.engine) if saved.id == recipe_id), None) or abort(
        404
    )


def _whom(sitekey: str) -> str:
    return listed_site(install.engine, sitekey).hostnames[0] if sitekey else "all sites"


def _state() -> dict[str, Any]:
    state = read_state(install.engine, install.settings)
    with install.engine.connect() as connection:
        return {
            "state": state,
            "recipes": state.recipes,
            "pools": [pool for pool in state.pools.values() if pool.is_wanted or pool.tiles],
            "chosen": chosen_recipes(connection),
            "earlier": earlier_recipes(connection),
        }
