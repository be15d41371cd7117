from pathlib import Path

import click

from captcha_server.cli.shared import open_install
lazy from captcha_server.errors import CaptchaError
lazy from captcha_server.operations.exports import exporting_to, holds_same_study
lazy from captcha_server.operations.snapshots import frozen
lazy from captcha_server.studies import records
lazy from captcha_server.studies.export import FILES, PAYMENTS
lazy from captcha_server.studies.records import create_study, read_design
lazy from captcha_server.studies.trials import count_statuses


@click.group()
def study() -> None:
    """List, export and recreate the studies that the dashboard runs."""


@study.command("list")
def list_studies() -> None:
    """Show each study's number, stage and participants."""
    with open_install()[0].connect() as connection:
        lines = [
            f"{one.id:>4}  {one.stage:<6}  {count_statuses(connection, one).get('finished', 0):>4} finished"
            f"  {one.design.title!r}"
            for one in records.list_studies(connection)
        ]
    click.echo("\n".join(lines) or "No studies yet. The dashboard makes them.")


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
