"""What the pool serves, in words."""

from sqlalchemy import Engine

from captcha_server.balance import MIN_PAIRS
from captcha_server.pool.recipe_book import active_recipe, list_recipes
from captcha_server.pool.serving import servable, serving
from captcha_server.pool.supplies import Supply


def describe_pool(engine: Engine, supply: Supply) -> str:
    with engine.connect() as connection:
        recipe_id, served = serving(connection, supply.corpus)
        stock = servable(connection, supply.corpus)
    pool = f"The pool of {supply.title}"
    if not served and any(stock.sizes.values()):
        return f"{pool} serves nothing until a recipe is approved."
    if not served:
        return f"{pool} cannot form a challenge yet; that takes {2 * MIN_PAIRS} tiles or more."
    questions = len({source.category for source in served})
    saved = next(saved for saved in list_recipes(engine) if saved.id == recipe_id)
    until = (
        "" if saved == active_recipe(engine) else ", until the active recipe is approved and has half as many"
    )
    return f"{pool} serves {len(served)} sources under {questions} questions by recipe {saved}{until}."
