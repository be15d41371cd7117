"""A flag for each setting in a table of attacks. The settings' own schema checks the values."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import click

from captcha_server.recipes import Perturbation, Recipe, settings_of


def setting_flags[Command: Callable[..., None]](
    table: Iterable[Recipe | Perturbation],
) -> Callable[[Command], Command]:
    schemas = {name: schema for entry in table for name, schema in settings_of(entry).items()}

    def decorate(command: Command) -> Command:
        for name, schema in reversed(schemas.items()):
            command = _flag(name.replace("_", "-"), schema)(command)
        return command

    return decorate


def given_settings(flags: Mapping[str, object]) -> dict[str, Any]:
    return {name: value for name, value in flags.items() if value is not None}


def _flag[Command: Callable[..., None]](name: str, schema: Mapping[str, Any]) -> Callable[[Command], Command]:
    kind, text = schema.get("type"), f"{schema['description']}."
    if kind == "boolean":
        return click.option(f"--{name}/--no-{name}", default=None, help=text)
    return click.option(
        f"--{name}",
        metavar="|".join(schema.get("enum", [])) or str(kind).replace("array", "A,B,...").upper(),
        type=(lambda text: text.split(",")) if kind == "array" else str,
        help=text,
    )
