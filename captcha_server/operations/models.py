"""The models that an install will ask for."""

from sqlalchemy import Engine

from captcha_server.audit.approval import approving_model
from captcha_server.pool.recipe_book import list_recipes
from captcha_server.pool.serving import chosen_recipes
from captcha_server.recipes.schema import split_model
from captcha_server.settings import Settings


def models_in_use(engine: Engine, settings: Settings) -> list[str]:
    """Those of the chosen recipes and of their gates, then the audit's."""
    book = list_recipes(engine)
    with engine.connect() as connection:
        chosen_ids = chosen_recipes(connection)
    chosen = [saved for saved in book if saved.id in chosen_ids]
    models = [model for s in chosen for model in (*s.recipe.surrogates, s.recipe.judge, approving_model(s))]
    return list(dict.fromkeys(split_model(model)[0] for model in [*models, *settings.solver_models]))
