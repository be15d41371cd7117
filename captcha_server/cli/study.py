import io
import re
from pathlib import Path
from urllib.parse import urlsplit

import click

from captcha_server.cli.shared import open_install, share_bar
lazy from captcha_server.challenges.sites import is_local
lazy from captcha_server.errors import CaptchaError
lazy from captcha_server.operations.exports import exporting_to, holds_same_study
lazy from captcha_server.operations.snapshots import frozen
lazy from captcha_server.pool.device_lock import locked_for_command
lazy from captcha_server.pool.generator import Generator, JobContext
lazy from captcha_server.studies import records
lazy from captcha_server.studies.analysis import analyse
lazy from captcha_server.studies.export import FILES, PAYMENTS
lazy from captcha_server.studies.quick import qr_code, quick_study
lazy from captcha_server.studies.records import create_study, read_design
lazy from captcha_server.studies.stimuli import prepare
lazy from captcha_server.studies.trials import count_statuses


@click.group()
def study() -> None:
    """Time people on your grids, and read, export or recreate studies."""


@study.command()
@click.option("--site", "sitekey", metavar="SITEKEY", help="The site to check. The default is the oldest.")
@click.option("--address", default="http://localhost:8000", help="Where participants reach the server.")
def quick(sitekey: str | None, address: str) -> None:
    """Open a five-minute check of what a site serves, and print its link and QR code."""
    if not re.fullmatch(r"https?://([\w.-]+|\[[0-9a-fA-F:]+\])(:\d+)?(/[^\s?#]{0,200})?", address[:500]):
        raise CaptchaError("Give --address as a URL, such as https://captcha.example.com.")
    engine, settings = open_install(changing=True, creating=True)
    found = quick_study(engine, sitekey)
    if found.stage == records.Stage.DRAFT:
        click.echo(
            f"Making the pictures of study {found.id}. If you stop it, it goes on next time.", err=True
        )
        with locked_for_command(settings), share_bar() as bar:

            def progress(share: float | None = None) -> None:
                if share is not None:
                    bar(share)

            prepare(JobContext(engine, settings, Generator(engine, settings), progress), found.id)
    link = f"{address.rstrip('/')}/study/{found.slug}"
    qr_code(link).terminal(code := io.StringIO(), compact=True)
    click.echo(f"{code.getvalue()}Study {found.id} is open while `serve` runs: {link}")
    if is_local(urlsplit(link).hostname or ""):
        click.echo("That link works only on this computer. --address gives one that others can use.")
    click.echo(f"`study results {found.id}` shows how people do.")


@study.command()
@click.argument("number", type=click.IntRange(1, 10**9))
def results(number: int) -> None:
    """Show how often and how quickly people are right, with 95% intervals, and what they miss."""
    with open_install()[0].connect() as connection:
        found = records.numbered_study(connection, number)
        finished, analysed = count_statuses(connection, found).get("finished", 0), analyse(connection, found)
    click.echo(f"Finished: {finished} of {found.design.slots}.")
    right = "passed at the first try" if found.design.task == "grid" else "named rightly"
    for row in analysed.conditions:
        if row.accuracy:
            seconds = f", in a median of {row.seconds.text('%.1f s')}" if row.seconds else ""
            click.echo(f"{row.name}: {row.accuracy.text('%.0f%%', 100)} {right}{seconds}.")
    if finished and len(analysed.conditions) == 2:
        click.echo(analysed.conclusion)
    for one in analysed.missed:
        click.echo(
            f"{one.name!r}: missed {one.misses} of {one.showings} pictures with noise, "
            f"and {one.clean_misses} of {one.clean_showings} without."
        )


@study.command("list")
def list_studies() -> None:
    """Show each study's number, stage and participants."""
    with open_install()[0].connect() as connection:
        lines = [
            f"{one.id:>4}  {one.stage:<6}  {count_statuses(connection, one).get('finished', 0):>4} finished"
            f"  {one.design.title!r}"
            for one in records.list_studies(connection)
        ]
    click.echo("\n".join(lines) or "No studies yet. `study quick` and the dashboard make them.")


@study.command()
@click.argument("number", type=click.IntRange(1, 10**9))
@click.argument("folder", metavar="DIR", type=click.Path(file_okay=False, path_type=Path))
@click.option("--payments", is_flag=True, help="Write the list of platform ids instead of the data.")
def export(number: int, folder: Path, payments: bool) -> None:
    """Write a study's trials, codebook and design to DIR."""
    names = [name for name in FILES if (name == PAYMENTS) == payments]
    with frozen(open_install()[0]) as connection:
        found = records.numbered_study(connection, number)
        with exporting_to(folder, holds_same_study) as staged:
            for name in names:
                with (staged / name).open("wb") as file:
                    file.writelines(FILES[name](connection, found))
    click.echo(f"Wrote {', '.join(names)} to {folder}.")


@study.command()
@click.argument("design", type=click.Path(exists=True, dir_okay=False, path_type=Path))
def create(design: Path) -> None:
    """Make a draft from an exported design.json."""
    checked = read_design(design.read_bytes())
    engine, _ = open_install(changing=True, creating=True)
    number = create_study(engine, checked)
    click.echo(f"Created study {number}.")
    with engine.connect() as connection:
        try:
            records.check_runnable(connection, records.numbered_study(connection, number))
        except CaptchaError as error:
            click.echo(f"It cannot open until you change it in the dashboard. {error}", err=True)
