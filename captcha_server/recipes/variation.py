"""Recipes as flat tables of settings, which is how flags and forms see them."""

import re
from collections.abc import Mapping
from typing import Any

import msgspec

from captcha_server.errors import CaptchaError
from captcha_server.recipes.presets import PRESETS
from captcha_server.recipes.schema import Recipe


def settings_of(attack: str) -> dict[str, dict[str, Any]]:
    """The JSON schema of each setting that a recipe with this attack has."""
    kind = type(PRESETS[attack].attack)
    _, schemas = msgspec.json.schema_components([Recipe])
    flat = schemas["Recipe"]["properties"] | schemas[kind.__name__]["properties"]
    return {name: schema for name, schema in flat.items() if name not in ("attack", "name")}


def vary(recipe: Recipe, changes: Mapping[str, object]) -> Recipe:
    """The recipe with some settings changed. Values may be text, and are checked against their ranges."""
    fields = msgspec.to_builtins(recipe)
    for name, value in changes.items():
        holder = fields if name in fields else fields["attack"]
        if name not in holder:
            raise CaptchaError(f"The {holder['name']} attack has no setting {name}.")
        holder[name] = value
    try:
        return msgspec.convert(fields, Recipe, strict=False)
    except msgspec.ValidationError as error:
        message = re.sub(
            r"(.*) - at `\$\.(?:attack\.)?(\w+).*", r"The setting \2 is not valid. \1", str(error)
        )
        raise CaptchaError(f"{message}.") from error
