"""What most commands have in common."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
lazy from tempfile import TemporaryDirectory

import click
lazy from sqlalchemy import Engine
lazy from tqdm import tqdm

from captcha_server.errors import DamageError, NoInstallError
from captcha_server.redaction import redact
from captcha_server.settings import Settings, read_settings
lazy from captcha_server.db import open_database
lazy from captcha_server.operations.accounts import COMMAND_LINE, log_change
lazy from captcha_server.operations.contents import find_damaged_content

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
pictures_option = click.option(
    "--pictures",
    type=click.Choice(["scenes", "own"], case_sensitive=False),
    help="The supply. Without this, it is your own pictures if there are any.",
)


def open_install(*, changing: bool = False, creating: bool = False) -> tuple[Engine, Settings]:
    """Open the install that the settings name. It must exist, unless the command is `creating` one.

    With `changing`, a command that succeeds goes in the dashboard's log.
    """
    settings, context = read_settings(), click.get_current_context()
    engine = open_database(settings, create=creating)
    context.call_on_close(engine.dispose)
    context.with_resource(_naming_damage(engine))
    if changing:
        context.with_resource(_logged(engine, context))
    return engine, settings


def open_install_or_blank() -> tuple[Engine, Settings]:
    """Open the install. If there is none, open a temporary one that shows what a new install would hold."""
    try:
        return open_install()
    except NoInstallError as absence:
        click.echo(f"{absence} Using the defaults of a new one.", err=True)
    settings, context = read_settings(), click.get_current_context()
    folder = Path(context.with_resource(TemporaryDirectory()))
    engine = open_database(Settings(data_dir=folder))
    context.call_on_close(engine.dispose)
    return engine, settings


@contextmanager
def _naming_damage(engine: Engine) -> Iterator[None]:
    """A damaged row can raise what looks like a bug, so look for one before a traceback is shown."""
    try:
        yield
    except (ValueError, TypeError) as error:
        with engine.connect() as connection:
            if damage := find_damaged_content(connection):
                raise DamageError(damage) from error
        raise


@contextmanager
def _logged(engine: Engine, context: click.Context) -> Iterator[None]:
    yield
    given = {name: value for name, value in context.params.items() if value not in (None, (), False)}
    words = [context.command_path.partition(" ")[2], *(f"{name}={value!r}" for name, value in given.items())]
    log_change(engine, COMMAND_LINE, redact(" ".join(words)))


def echo_json(value: object) -> None:
    click.echo(json.dumps(value, indent=2))


@contextmanager
def share_bar() -> Iterator[Callable[[float], object]]:
    """A progress bar that is told the share done."""
    with tqdm(total=1, bar_format="{l_bar}{bar}| {elapsed}<{remaining}", leave=False, disable=None) as bar:
        yield lambda share: bar.update(share - bar.n)
