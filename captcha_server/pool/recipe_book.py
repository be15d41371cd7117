"""Saved recipes. One never changes: saving under its name again makes the next version."""

import re
import time
from dataclasses import dataclass, field
from typing import Any

import msgspec
from sqlalchemy import ColumnElement, Connection, Engine, Row, func, select

from captcha_server.db import changing_pool
from captcha_server.db.schema import pool_state, recipes, sites, sources
from captcha_server.errors import CaptchaError
from captcha_server.recipes import DEFAULT_ATTACK, PRESETS, Recipe

_NAME = r"\w[\w.-]{0,39}"


@dataclass(frozen=True)
class SavedRecipe:
    id: int
    name: str
    version: int
    recipe: Recipe
    fault: str | None = field(default=None, compare=False)
    """Why the generator last failed to follow it."""

    def __str__(self) -> str:
        return f"{self.name}:{self.version}"


def active_recipe(engine: Engine) -> SavedRecipe:
    """The recipe that new tiles follow. A new install gets the default."""
    query = select(recipes).join(pool_state)
    with engine.connect() as connection:
        if row := connection.execute(query).first():
            return _saved(row)
    with changing_pool(engine) as connection:
        if row := connection.execute(query).first():  # Another process got there first.
            return _saved(row)
        default = _insert(connection, "default", PRESETS[DEFAULT_ATTACK])
        connection.execute(pool_state.update().values(recipe_id=default.id))
        return default


def list_recipes(engine: Engine) -> list[SavedRecipe]:
    active_recipe(engine)
    with engine.connect() as connection:
        return [_saved(row) for row in connection.execute(select(recipes).order_by(recipes.c.id))]


def find_recipe(engine: Engine, reference: str) -> SavedRecipe:
    """NAME:VERSION, or NAME for its newest version."""
    for saved in reversed(list_recipes(engine)):
        if reference in (saved.name, str(saved)):
            return saved
    raise CaptchaError(f"There is no recipe {reference!r}. `recipe list` shows those there are.")


def save_recipe(engine: Engine, name: str, recipe: Recipe) -> SavedRecipe:
    if not re.fullmatch(_NAME, name):
        raise CaptchaError("A recipe's name is 1 to 40 letters, digits, dots, hyphens and underscores.")
    active_recipe(engine)
    with changing_pool(engine) as connection:
        return _insert(connection, name, recipe)


def activate_recipe(engine: Engine, saved: SavedRecipe | None, sitekey: str | None = None) -> None:
    """For one site, or for all that have no recipe of their own. A site given None joins those."""
    holder, recipe_id = sites if sitekey else pool_state, saved and saved.id
    with changing_pool(engine) as connection:
        change = holder.update().where(holder.c.recipe_id.is_distinct_from(recipe_id), *_of_site(sitekey))
        connection.execute(change.values(recipe_id=recipe_id, previous_recipe_id=holder.c.recipe_id))
        connection.execute(recipes.update().where(recipes.c.id == recipe_id).values(fault=None))
        connection.execute(sources.update().where(sources.c.rejected_by == recipe_id).values(rejections=0))


def earlier_recipes(connection: Connection) -> dict[str, int | None]:
    """The recipe that rolling back would restore, by sitekey, with "" for all sites.

    None means that the site would follow the active recipe again. Those with no way back are left out.
    """
    has_changed = sites.c.previous_recipe_id.is_not(None) | sites.c.recipe_id.is_not(None)
    earlier = dict(
        connection.execute(select(sites.c.sitekey, sites.c.previous_recipe_id).where(has_changed)).all()
    )
    for_all = connection.scalar(select(pool_state.c.previous_recipe_id))
    return earlier | {"": for_all} if for_all else earlier


def roll_back(engine: Engine, sitekey: str | None = None) -> SavedRecipe | None:
    """Undo the last activation, and return the recipe that is chosen again."""
    with engine.connect() as connection:
        earlier = earlier_recipes(connection)
    if (sitekey or "") not in earlier:
        raise CaptchaError("There is no earlier recipe to go back to.")
    previous = next((saved for saved in list_recipes(engine) if saved.id == earlier[sitekey or ""]), None)
    activate_recipe(engine, previous, sitekey)
    return previous


def _of_site(sitekey: str | None) -> list[ColumnElement[bool]]:
    return [sites.c.sitekey == sitekey] if sitekey else []


def _insert(connection: Connection, name: str, recipe: Recipe) -> SavedRecipe:
    newest = connection.scalar(select(func.max(recipes.c.version)).where(recipes.c.name == name)) or 0
    insert = recipes.insert().values(
        name=name, version=newest + 1, settings=msgspec.to_builtins(recipe), created_at=time.time()
    )
    return _saved(connection.execute(insert.returning(recipes)).one())


def _saved(row: Row[*tuple[Any, ...]]) -> SavedRecipe:
    return SavedRecipe(row.id, row.name, row.version, msgspec.convert(row.settings, Recipe), row.fault)
