"""What most commands have in common."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import click

from captcha_server.settings import Settings, read_settings

if TYPE_CHECKING:
    from sqlalchemy import Engine

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def open_install(*, changing: bool = False) -> tuple[Engine, Settings]:
    """With `changing`, a command that succeeds goes in the dashboard's log."""
    from captcha_server.db import open_database

    settings = read_settings()
    engine = open_database(settings)
    context = click.get_current_context()
    context.call_on_close(engine.dispose)
    if changing:
        context.with_resource(_logged(engine, context))
    return engine, settings


@contextmanager
def _logged(engine: Engine, context: click.Context) -> Iterator[None]:
    from captcha_server.operators.changes import COMMAND_LINE, log_change

    yield
    given = {name: value for name, value in context.params.items() if value not in (None, (), False)}
    words = [context.command_path.partition(" ")[2], *(f"{name}={value!r}" for name, value in given.items())]
    log_change(engine, COMMAND_LINE, " ".join(words))


def echo_json(value: object) -> None:
    click.echo(json.dumps(value, indent=2))


@contextmanager
def share_bar() -> Iterator[Callable[[float], object]]:
    """A progress bar that is told the share done."""
    from tqdm import tqdm

    with tqdm(total=1, bar_format="{l_bar}{bar}| {elapsed}<{remaining}", leave=False, disable=None) as bar:
        yield lambda share: bar.update(share - bar.n)
