"""The models that an install will ask for."""

from sqlalchemy import Engine

from captcha_server.audit.approval import approving_model
from captcha_server.pool.recipe_book import list_recipes
from captcha_server.pool.serving import chosen_recipes
from captcha_server.recipes.schema import split_model
from captcha_server.settings import Settings


def models_in_use(engine: Engine, settings: Settings) -> list[str]:
    """Those that craft, judge and approve the chosen recipes' tiles of each supply, then the audit's."""
    book = list_recipes(engine)
    with engine.connect() as connection:
        chosen = chosen_recipes(connection)
    models = [
        model
        for saved in book
        if saved.id in chosen
        for recipe in (saved.recipe.for_scenes(), saved.recipe)
        for model in (*recipe.surrogates, *recipe.own_surrogates, recipe.judge, approving_model(recipe))
    ]
    return list(dict.fromkeys(split_model(model)[0] for model in [*models, *settings.solver_models]))
