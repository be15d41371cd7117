"""Recipes as flat tables of settings, which is how flags and forms see them."""

import re
from collections.abc import Mapping
from functools import cache
from typing import Any, TypeVar

import msgspec

from captcha_server.errors import CaptchaError
from captcha_server.recipes.schema import Perturbation, Recipe

Variable = TypeVar("Variable", Recipe, Perturbation)


def settings_of(recipe: Recipe | Perturbation) -> dict[str, dict[str, Any]]:
    """The JSON schema of each of its settings, its attack's among them."""
    schemas = _schemas()
    flat = schemas[type(recipe).__name__]["properties"] | schemas[type(recipe.attack).__name__]["properties"]
    return {name: schema for name, schema in flat.items() if name not in ("attack", "name")}


def vary(recipe: Variable, changes: Mapping[str, object]) -> Variable:
    """The recipe with some settings changed. Values may be text, and are checked against their ranges."""
    fields = msgspec.to_builtins(recipe)
    for name, value in changes.items():
        holder = fields if name in fields else fields["attack"]
        if name not in holder:
            raise CaptchaError(f"The {holder['name']} attack has no setting {name}.")
        holder[name] = value
    try:
        return msgspec.convert(fields, type(recipe), strict=False)
    except msgspec.ValidationError as error:
        message = re.sub(
            r"(.*) - at `\$\.(?:attack\.)?(\w+).*", r"The setting \2 is not valid. \1", str(error)
        )
        raise CaptchaError(f"{message}.") from error


@cache
def _schemas() -> dict[str, Any]:
    return msgspec.json.schema_components([Recipe, Perturbation])[1]
