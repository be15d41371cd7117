"""Recipes as flat tables of settings, which is how flags and forms see them."""

import re
from collections.abc import Mapping
from functools import cache
from typing import Any, TypeVar

import msgspec

from captcha_server.errors import CaptchaError, SettingError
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
        if found := re.fullmatch(r"(.*) - at `\$\.(?:attack\.)?(\w+).*", str(error), re.S):
            cause, name = found.groups()
            schema = settings_of(recipe).get(name, {})
            raise SettingError(
                name, f"The setting {name} is not valid. {_expected(schema) or cause}."
            ) from error
        raise CaptchaError(f"{error}.") from error


def flattened(recipe: Recipe) -> dict[str, Any]:
    """Its values, under the names that `settings_of` gives, and its attack's name."""
    fields = msgspec.to_builtins(recipe)
    attack = fields.pop("attack")
    return {"attack": attack.pop("name"), **attack, **fields}


def _expected(schema: Mapping[str, Any]) -> str | None:
    if "maximum" in schema:
        low = (
            f"from {schema['minimum']:g} to"
            if "minimum" in schema
            else f"above {schema['exclusiveMinimum']:g}, up to"
        )
        return f"It is a {'whole ' * (schema['type'] == 'integer')}number {low} {schema['maximum']:,.15g}"
    if "enum" in schema:
        return f"It is one of {', '.join(schema['enum'])}"
    if "pattern" in schema.get("items", schema):
        count = f", and there are 1 to {schema['maxItems']}" if "maxItems" in schema else ""
        return f"A model is NAME or NAME@PIXELS, with 30 to 999 pixels{count}"
    return None


@cache
def _schemas() -> dict[str, Any]:
    return msgspec.json.schema_components([Recipe, Perturbation])[1]
