from pathlib import Path

import click

from captcha_server.cli.shared import open_install


@click.group()
def study() -> None:
    """List, export and recreate the studies that the dashboard runs."""


@study.command("list")
def list_studies() -> None:
    """Show each study's number, stage and participants."""
    from captcha_server.studies import records
    from captcha_server.studies.trials import count_standings

    with open_install()[0].connect() as connection:
        lines = [
            f"{one.id:>4}  {one.stage:<6}  {count_standings(connection, one).get('finished', 0):>4} finished"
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
    from captcha_server.db.schema import studies
    from captcha_server.errors import CaptchaError
    from captcha_server.studies.export import FILES, PAYMENTS
    from captcha_server.studies.records import find_study

    names = [name for name in FILES if (name == PAYMENTS) == payments]
    with open_install()[0].connect() as connection:
        if not (found := find_study(connection, studies.c.id == number)):
            raise CaptchaError(f"There is no study {number}. `study list` shows those there are.")
        folder.mkdir(parents=True, exist_ok=True)
        for name in names:
            with (folder / name).open("wb") as file:
                file.writelines(FILES[name](connection, found))
    click.echo(f"Wrote {', '.join(names)} to {folder}.")


@study.command()
@click.argument("design", type=click.Path(exists=True, dir_okay=False, path_type=Path))
def create(design: Path) -> None:
    """Make a draft from an exported design.json."""
    from captcha_server.studies.records import create_study, read_design

    click.echo(
        f"Created study {create_study(open_install(changing=True)[0], read_design(design.read_bytes()))}."
    )
