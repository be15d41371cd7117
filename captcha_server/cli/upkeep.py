from collections.abc import Callable
from functools import partial
from pathlib import Path

import click
lazy from sqlalchemy.exc import DBAPIError

from captcha_server.cli.shared import open_install, open_install_or_blank, share_bar
from captcha_server.errors import CaptchaError, DamageError, database_failure
from captcha_server.settings import read_settings
lazy from captcha_server.adversarial.weights import fetch_model
lazy from captcha_server.audit.vision_language import FILES, MODEL
lazy from captcha_server.operations import backups
lazy from captcha_server.operations import doctor as diagnosis
lazy from captcha_server.operations.models import models_in_use
lazy from captcha_server.operations.site_verdicts import read_state
lazy from captcha_server.operations.snapshots import Kind, open_snapshot
lazy from captcha_server.pool.device_lock import locked_for_command
lazy from captcha_server.pool.generator import Generator
lazy from captcha_server.pool.tuner import Tuner
lazy from captcha_server.recipes.schema import split_model


@click.command()
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
def backup(file: Path) -> None:
    """Write the whole install to FILE. The server can go on running."""
    engine, settings = open_install()
    if backups.back_up(engine, settings, file) is backups.Holding.NOTHING:
        click.echo("This install is empty. Check CAPTCHA_DATA_DIR and CAPTCHA_DATABASE_URL.", err=True)
    click.echo(
        f"Wrote {file} ({file.stat().st_size / 10**6:,.1f} MB). It holds every answer, so keep it private."
    )


@click.command()
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--replace", is_flag=True, help="Discard what this install holds now.")
def restore(file: Path, replace: bool) -> None:
    """Put a backup in place, on either kind of database.

    The server can go on running, unless the database is damaged. A damaged one is kept under another name.
    """
    settings = read_settings()
    with open_snapshot(file, Kind.BACKUP, settings.data_dir) as saved:
        if damaged := backups.set_aside_if_damaged(settings, replace=replace):
            click.echo(f"The database was damaged. It is kept as {damaged}.")
        engine, _ = open_install(changing=True, creating=True)
        backups.restore(engine, saved, replace=replace)
    click.echo(f"Restored {file}. Dashboard users must sign in again.")


@click.command()
@click.option("--url", help="The running server's public address, to check the proxies in front of it.")
@click.option("--no-generator", is_flag=True, help="Skip the models and the device.")
def doctor(url: str | None, no_generator: bool) -> None:
    """Check the database, the pool, the proxies, the models and the device."""
    engine, settings = open_install()
    checks: dict[str, Callable[[], str] | str] = {
        "database": partial(diagnosis.check_database, engine, settings),
        "pool": partial(diagnosis.check_pool, engine),
        "proxies": partial(diagnosis.check_proxies, engine, url) if url else "Give --url to check them.",
        "device": "--no-generator" if no_generator else partial(diagnosis.check_device, engine, settings),
        "models": "--no-generator" if no_generator else partial(diagnosis.check_models, engine, settings),
    }
    failed = []
    for name, check in checks.items():
        try:
            verdict, finding = ("skipped", check) if isinstance(check, str) else ("ok", check())
        except DamageError as error:
            click.echo(f"{name:<9}{'FAILED':<9}{error}")
            raise  # The other checks would read and write what is damaged.
        except (CaptchaError, DBAPIError) as error:
            verdict = "FAILED"
            finding = str(error) if isinstance(error, CaptchaError) else database_failure(error)
            failed.append(name)
        click.echo(f"{name:<9}{verdict:<9}{finding}")
    for each in [] if "database" in failed else read_state(engine, settings).verdicts:
        # Weak protection is the operator's choice to weigh, and an empty pool has already failed above.
        click.echo(
            f"{'site':<9}{'ok' if each.level == 'Protected' else 'note':<9}{each.site.hostnames[0]}: {each}"
        )
    if failed:
        raise CaptchaError(f"Failed: {', '.join(failed)}.")


@click.group()
def models() -> None:
    """Fetch and fine-tune models ahead of time."""


@models.command()
@click.argument("names", metavar="[MODEL]...", nargs=-1)
@click.option(
    "--to",
    "folder",
    type=click.Path(file_okay=False, path_type=Path),
    help="A folder for CAPTCHA_MODELS_DIR.",
)
@click.option("--vlm", is_flag=True, help="Also the vision-language model that `audit` asks.")
def download(names: tuple[str, ...], folder: Path | None, vlm: bool) -> None:
    """Download each MODEL, or all that the generator and its automatic audits need."""
    engine, settings = open_install_or_blank()
    folder = folder or settings.models_dir
    for name in names or models_in_use(engine, settings):
        click.echo(fetch_model(split_model(name)[0], folder))
    if vlm:
        click.echo(fetch_model(MODEL, folder, FILES))


@models.command()
def tune() -> None:
    """Fine-tune the install's own surrogates for scenes now. A running generator does so by itself."""
    engine, settings = open_install(creating=True)
    tuner = Tuner(Generator(engine, settings))
    with locked_for_command(settings):
        for model in tuner.due():
            with share_bar() as progress:
                tuner.train(model, progress)
    click.echo("The install's own surrogates are up to date.")
