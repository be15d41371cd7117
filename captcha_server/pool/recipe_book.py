"""Saved recipes. One never changes: saving under its name again makes the next version."""

import re
import time
from dataclasses import dataclass
from typing import Any

import msgspec
from sqlalchemy import Connection, Engine, Row, func, select

from captcha_server.db import changing_pool
from captcha_server.db.schema import pool_state, recipes, sources
from captcha_server.errors import CaptchaError
from captcha_server.recipes import DEFAULT_ATTACK, PRESETS, Recipe

_NAME = r"\w[\w.-]{0,39}"


@dataclass(frozen=True)
class SavedRecipe:
    id: int
    name: str
    version: int
    recipe: Recipe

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


def activate_recipe(engine: Engine, saved: SavedRecipe) -> None:
    with changing_pool(engine) as connection:
        connection.execute(pool_state.update().values(recipe_id=saved.id))
        connection.execute(sources.update().where(sources.c.rejections > 0).values(rejections=0))


def _insert(connection: Connection, name: str, recipe: Recipe) -> SavedRecipe:
    newest = connection.scalar(select(func.max(recipes.c.version)).where(recipes.c.name == name)) or 0
    insert = recipes.insert().values(
        name=name, version=newest + 1, settings=msgspec.to_builtins(recipe), created_at=time.time()
    )
    return _saved(connection.execute(insert.returning(recipes)).one())


def _saved(row: Row[*tuple[Any, ...]]) -> SavedRecipe:
    return SavedRecipe(row.id, row.name, row.version, msgspec.convert(row.settings, Recipe))
