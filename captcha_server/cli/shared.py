"""What most commands have in common."""

import json
from typing import TYPE_CHECKING

import click

from captcha_server.settings import Settings, read_settings

if TYPE_CHECKING:
    from sqlalchemy import Engine

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def open_install() -> tuple["Engine", Settings]:
    from captcha_server.db import open_database

    settings = read_settings()
    engine = open_database(settings)
    click.get_current_context().call_on_close(engine.dispose)
    return engine, settings


def echo_json(value: object) -> None:
    click.echo(json.dumps(value, indent=2))
