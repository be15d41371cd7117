"""Carrying a pool from a machine that can make tiles to one that only serves them."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec
from sqlalchemy import Connection, Engine, Row, func, select

from captcha_server.audit.approval import read_verdicts, store_verdict
from captcha_server.audit.records import audits_of, store_report
from captcha_server.corpus.categories import ensure_category, in_corpus
from captcha_server.corpus.decoys import is_bound
from captcha_server.corpus.importing import settle
from captcha_server.corpus.readiness import has_fair_decoy
from captcha_server.corpus.sources import NewSource, store_source
from captcha_server.db import changing_pool, restocking, schema
from captcha_server.db.schema import (
    Corpus,
    categories,
    look_alikes,
    source_pictures,
    sources,
    tile_pictures,
    tiles,
)
from captcha_server.db.upserts import dialect_insert
from captcha_server.errors import CaptchaError
from captcha_server.operations.snapshots import Kind, frozen, write_snapshot
from captcha_server.pool.recipe_book import SavedRecipe, activate_recipe, list_recipes, save_recipe
from captcha_server.pool.scene_stock import retire_due_scenes
from captcha_server.pool.serving import chosen_recipes, servable
from captcha_server.pool.supplies import DEMO, SCENES, SUPPLIES, Supply, default_supply
from captcha_server.pool.tiles import retire_superseded, retire_worn, store_tile
from captcha_server.recipes import Recipe
from captcha_server.settings import Settings

ADDED, PRESENT, DISPUTED = "added", "already here", "labelled otherwise here"
_SOURCES_A_COMMIT = 50


def save_pool(engine: Engine, path: Path, pictures: str | None = None) -> int:
    """Save the tiles in service, with their sources, recipe, verdict and audits. Returns how many."""
    with frozen(engine) as connection:
        supply, recipe_id = _serving(connection, pictures)
        corpus = supply.corpus
        carried = categories.c.corpus.in_([corpus, Corpus.DEMO])
        of_corpus = select(categories.c.id).where(carried)
        saved = (tiles.c.recipe_id == recipe_id) & tiles.c.source_id.in_(
            select(sources.c.id).where(in_corpus(corpus, Corpus.DEMO))
        )
        tiled = select(tiles.c.source_id).where(saved)
        selection = {
            schema.recipes: schema.recipes.c.id == recipe_id,
            **{
                table: (table.c.recipe_id == recipe_id) & (table.c.corpus == corpus)
                for table in (schema.verdicts, schema.audits)
            },
            categories: carried,
            look_alikes: look_alikes.c.category_id.in_(of_corpus) & look_alikes.c.other_id.in_(of_corpus),
            sources: sources.c.id.in_(tiled),
            source_pictures: source_pictures.c.source_id.in_(tiled),
            tiles: saved,
            tile_pictures: tile_pictures.c.tile_id.in_(select(tiles.c.id).where(saved)),
        }
        write_snapshot(connection, selection, Kind.POOL, path)
        return connection.execute(select(func.count()).select_from(tiles).where(saved)).scalar_one()


def load_pool(engine: Engine, settings: Settings, saved: Connection) -> tuple[Supply, Counter[str]]:
    """Add what is new in an open pool file, and activate its recipe. A load that was cut off can be rerun."""
    outcomes: Counter[str] = Counter()
    corpus = saved.scalar(select(categories.c.corpus).where(categories.c.corpus != Corpus.DEMO).limit(1))
    supply = SUPPLIES[corpus or Corpus.SCENES]
    recipe, ids = _adopt_recipe(engine, saved), _adopt_categories(engine, saved)
    pictured = select(sources, source_pictures.c.png).join(source_pictures)
    for chunk in saved.execute(pictured).partitions(_SOURCES_A_COMMIT):
        with restocking(engine) as connection:
            for source in chunk:
                theirs = saved.execute(
                    select(tiles, tile_pictures.c.jpeg)
                    .join(tile_pictures)
                    .where(tiles.c.source_id == source.id)
                ).all()
                if not (source_id := _adopt_source(connection, source, ids)):
                    outcomes[DISPUTED] += len(theirs)
                    continue
                added = _adopt_tiles(connection, settings, source_id, recipe.id, theirs)
                outcomes.update({ADDED: added, PRESENT: len(theirs) - added})
    settle(engine)
    _adopt_findings(engine, saved, supply, recipe.id)
    activate_recipe(engine, recipe)
    with engine.connect() as connection:
        chosen = chosen_recipes(connection)
    for each in (supply, DEMO):
        retire_superseded(engine, each.corpus, chosen)
    if supply is SCENES:
        retire_due_scenes(engine, settings, recipe.id, outcomes[ADDED])
    return supply, outcomes


def _serving(connection: Connection, pictures: str | None) -> tuple[Supply, int]:
    supply = SUPPLIES[pictures] if pictures else default_supply(connection)
    if recipe_id := servable(connection, supply.corpus).recipe_for():
        return supply, recipe_id
    raise CaptchaError("There is no pool to save. Run `generate` first, with a recipe that is approved.")


def _adopt_recipe(engine: Engine, saved: Connection) -> SavedRecipe:
    row = saved.execute(select(schema.recipes)).one()
    recipe = msgspec.convert(row.settings, Recipe)
    same = [known for known in list_recipes(engine) if known.recipe == recipe]
    return same[-1] if same else save_recipe(engine, row.name, recipe)


def _adopt_categories(engine: Engine, saved: Connection) -> dict[int, int]:
    """Each category's id here, by its id in the file."""
    ids = {}
    with changing_pool(engine) as connection:
        for row in saved.execute(select(categories)):
            ids[row.id] = ensure_category(connection, row.corpus, row.name)
            this = categories.c.id == ids[row.id]
            ours = connection.execute(select(categories.c.translations).where(this)).scalar_one()
            connection.execute(categories.update().where(this).values(translations=row.translations | ours))
        insert = dialect_insert(engine.dialect.name, look_alikes).on_conflict_do_nothing()
        for a, b in saved.execute(select(look_alikes)):
            connection.execute(insert.values(category_id=ids[a], other_id=ids[b]))
    return ids


def _adopt_source(
    connection: Connection, source: Row[*tuple[Any, ...]], ids: Mapping[int, int]
) -> int | None:
    """Its id here, unless it has another category here, or is bound to another decoy."""
    category, decoy = ids[source.category_id], ids[source.decoy_id]
    same = (sources.c.pixel_digest == source.pixel_digest) | (sources.c.file_digest == source.file_digest)
    if not connection.scalar(select(sources.c.id).where(same)):
        fields = {name: getattr(source, name) for name in NewSource.__annotations__}
        store_source(connection, category, NewSource(**fields))
    agreed = same & (sources.c.category_id == category)
    connection.execute(sources.update().where(agreed, ~is_bound()).values(decoy_id=decoy))
    source_id: int | None = connection.scalar(
        select(sources.c.id).where(agreed, sources.c.decoy_id == decoy, has_fair_decoy())
    )
    return source_id


def _adopt_tiles(
    connection: Connection,
    settings: Settings,
    source_id: int,
    recipe_id: int,
    theirs: Sequence[Row[*tuple[Any, ...]]],
) -> int:
    """Add those newer than the source's newest, in place of its worn ones."""
    owner = {"source_id": source_id, "recipe_id": recipe_id}
    newest = connection.scalar(select(func.max(tiles.c.created_at)).filter_by(**owner)) or 0
    if new := [tile for tile in theirs if tile.created_at > newest]:
        retire_worn(connection, settings, source_id, recipe_id)
    for tile in new:
        measures = {
            name: getattr(tile, name) for name in ("created_at", "clarity", "colour_noise", "lean", "tuning")
        }
        store_tile(connection, tile.jpeg, **owner, **measures)
    return len(new)


def _adopt_findings(engine: Engine, saved: Connection, supply: Supply, recipe_id: int) -> None:
    """Take over the recipe's approval and its latest audit. A refusal to approve it here stands."""
    with engine.connect() as connection:
        corpus_now, ours = supply.fingerprint(connection), read_verdicts(connection, supply).get(recipe_id)
    for verdict in read_verdicts(saved, supply).values() if not ours or ours.passed else ():
        store_verdict(engine, supply, recipe_id, verdict._replace(fingerprint=corpus_now))
    for audit in audits_of(saved, supply).values():
        store_report(engine, recipe_id, audit.report, corpus_now)
