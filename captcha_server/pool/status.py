from sqlalchemy import Engine

from captcha_server.balance import MIN_PAIRS
from captcha_server.db.schema import Corpus
from captcha_server.db.service import servable, serving
from captcha_server.pool.recipe_book import active_recipe, list_recipes


def describe_pool(engine: Engine, corpus: Corpus) -> str:
    """A sentence on what a corpus serves now."""
    with engine.connect() as connection:
        recipe_id, served = serving(connection, corpus)
        stock = servable(connection, corpus)
    whose = "Your corpus" if corpus is Corpus.OWN else "The starter corpus"
    if not served and any(stock.sizes.values()):
        return f"{whose} serves nothing until a recipe passes the gate."
    if not served:
        return f"{whose} cannot form a challenge yet; that takes {2 * MIN_PAIRS} tiles or more."
    questions = len({source.category for source in served})
    saved = next(saved for saved in list_recipes(engine) if saved.id == recipe_id)
    until = (
        ""
        if saved == active_recipe(engine)
        else ", until the active recipe has passed the gate with half as many"
    )
    return f"{whose} serves {len(served)} sources under {questions} questions by recipe {saved}{until}."
