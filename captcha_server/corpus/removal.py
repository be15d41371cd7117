from collections.abc import Sequence

from sqlalchemy import Connection, Engine, exists, select

from captcha_server.corpus.categories import named_sources, own_category, source_names
from captcha_server.corpus.decoys import assign_decoys
from captcha_server.db import changing_pool
from captcha_server.db.schema import Corpus, categories, sources, tiles


def remove_sources(engine: Engine, category: str, names: Sequence[str] = ()) -> int:
    """Remove the named pictures of a category, or all of it, with their tiles. Returns how many."""
    with changing_pool(engine) as connection:
        category_id = own_category(connection, category)
        removed = connection.execute(
            sources.delete().where(named_sources(connection, category, names))
        ).rowcount
        if not source_names(connection, category):
            _withdraw_decoy(connection, category_id)
        assign_decoys(connection, Corpus.OWN)
    return removed


def _withdraw_decoy(connection: Connection, category_id: int) -> None:
    """Free the sources that had this decoy. Those that visitors have seen keep it, and await its return."""
    had_decoy = sources.c.decoy_id == category_id
    connection.execute(tiles.delete().where(tiles.c.source_id.in_(select(sources.c.id).where(had_decoy))))
    connection.execute(sources.update().where(had_decoy, sources.c.showings == 0).values(decoy_id=None))
    connection.execute(categories.delete().where(categories.c.id == category_id, ~exists().where(had_decoy)))
