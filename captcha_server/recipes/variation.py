"""Recipes as flat tables of settings, which is how flags and forms see them."""

import re
from collections.abc import Mapping
from typing import Any

import msgspec

from captcha_server.errors import CaptchaError, SettingError
from captcha_server.recipes.schema import Perturbation, Recipe


def settings_of(recipe: Recipe | Perturbation) -> dict[str, dict[str, Any]]:
    """The JSON schema of each of its settings, its attack's among them."""
    flat = schemas_of(type(recipe)) | schemas_of(type(recipe.attack))
    return {name: schema for name, schema in flat.items() if name not in ("attack", "name")}


def schemas_of(kind: type) -> dict[str, dict[str, Any]]:
    return dict(msgspec.json.schema_components([kind])[1][kind.__name__]["properties"])


def vary[Variable: (Recipe, Perturbation)](recipe: Variable, changes: Mapping[str, object]) -> Variable:
    """The recipe with some settings changed. Values may be text, and are checked against their ranges."""
    fields = msgspec.to_builtins(recipe)
    for name, value in changes.items():
        holder = fields if name in fields else fields["attack"]
        if name not in holder:
            raise CaptchaError(f"The {holder['name']} attack has no setting {name}.")
        holder[name] = value
    return converted(fields, type(recipe), settings_of(recipe))


def converted[Kind](fields: object, kind: type[Kind], schemas: Mapping[str, Any] | None = None) -> Kind:
    """A failure names the setting, and says what it may be."""
    try:
        return msgspec.convert(fields, kind, strict=False)
    except msgspec.ValidationError as error:
        if not (found := re.fullmatch(r"(.*) - at `\$\.(?:attack\.)?(\w+)(.*)", str(error), re.S)):
            raise CaptchaError(f"{error}.") from error
        cause, name, deeper = found.groups()
        schema = (schemas or schemas_of(kind)).get(name, {})
        expected = str(error) if "." in deeper else _expected(schema) or cause
        raise SettingError(name, f"The setting {name} is not valid. {expected}.") from error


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
    if "maxItems" in schema:
        return f"It has {schema.get('minItems', 0)} to {schema['maxItems']} entries"
    if "maxLength" in schema:
        return f"It has {schema['minLength']} to {schema['maxLength']:,} characters"
    return None
