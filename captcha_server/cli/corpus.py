from functools import partial
from pathlib import Path

import click
lazy from sqlalchemy import Engine
lazy from tqdm import tqdm

from captcha_server.cli.shared import echo_json, json_option, open_install, open_install_or_blank, share_bar
from captcha_server.errors import CaptchaError
from captcha_server.settings import Settings
lazy from captcha_server.corpus.browsing import pictures_where
lazy from captcha_server.corpus.categories import checked_names, count_sources, in_corpus, source_names
lazy from captcha_server.corpus.editing import confirm_suggestions, remove_sources
lazy from captcha_server.corpus.entries import require_present
lazy from captcha_server.corpus.importing import UNSORTED, ImportReport, import_corpus
lazy from captcha_server.corpus.label_files import MAX_BYTES
lazy from captcha_server.corpus.labelling import import_labels
lazy from captcha_server.corpus.readiness import shortage
lazy from captcha_server.corpus.review import exposure, restore_sources
lazy from captcha_server.corpus.translations import translate_category
lazy from captcha_server.db.schema import Corpus, sources
lazy from captcha_server.lab.suggestions import suggest_categories


@click.group()
def corpus() -> None:
    """Import, review and remove your pictures."""


@corpus.command()
@click.argument("path", type=click.Path(path_type=Path))
@click.option("--category", help="Put every picture in this category, whatever its folder.")
def add(path: Path, category: str | None) -> None:
    """Import a folder, zip or tar of CATEGORY/pictures."""
    engine, _ = _open_for_import(path)
    _import(engine, path, category)
    _echo_shortage(engine)


@corpus.command()
@click.argument("path", required=False, type=click.Path(path_type=Path))
@click.option("--categories", required=True, metavar="A,B,...", help="The categories to choose from.")
def suggest(path: Path | None, categories: str) -> None:
    """Import PATH as unsorted, and have SigLIP suggest a category for every unsorted picture."""
    names, (engine, settings) = checked_names(categories), _open_for_import(path)
    if path:
        _import(engine, path, UNSORTED)
    with share_bar() as progress:
        suggest_categories(engine, settings, names, progress)
    with engine.connect() as connection:
        for row in connection.execute(
            pictures_where(in_corpus(Corpus.UNSORTED)).order_by("category", "confidence")
        ):
            click.echo(f"{row.confidence:>5.0%}  {row.category}/{row.name}")
    click.echo(
        "These are model-labelled, and serve nobody until `corpus confirm` or the dashboard confirms them."
    )


@corpus.command()
@click.option("--least", default=0.0, type=click.FloatRange(0, 1), help="Leave those of a lower confidence.")
def confirm(least: float) -> None:
    """Accept the categories that `corpus suggest` gave."""
    engine, _ = open_install(changing=True)
    click.echo(f"Confirmed {confirm_suggestions(engine, sources.c.confidence >= least)}.")
    _echo_shortage(engine)


@corpus.command()
@click.argument("labels", metavar="CSV", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.argument("path", required=False, type=click.Path(path_type=Path))
def label(labels: Path, path: Path | None) -> None:
    """Label pictures from a CSV of file names and categories.

    PATH is imported first, and the names then mean its files. Without PATH, they mean unsorted pictures.
    """
    engine, _ = _open_for_import(path)
    files = _import(engine, path, UNSORTED).loose if path else None
    with labels.open("rb") as file:
        report = import_labels(engine, file.read(MAX_BYTES + 1), files)
    for name, reason in report.skipped:
        click.echo(f"Skipped {name!r}: {reason}", err=True)
    if unlisted := report.skipped_count - len(report.skipped):
        click.echo(f"Skipped {unlisted} more.", err=True)
    click.echo(f"Labelled {report.labelled}, skipped {report.skipped_count}.")
    _echo_shortage(engine)


@corpus.command("list")
@click.argument("category", required=False)
@json_option
def list_corpus(category: str | None, as_json: bool) -> None:
    """Count each category's pictures, or name those of one CATEGORY."""
    engine, _ = open_install_or_blank()
    with engine.connect() as connection:
        listing = source_names(connection, category) if category else count_sources(connection, Corpus.OWN)
    if as_json:
        echo_json(listing)
    elif isinstance(listing, dict):
        lines = [f"{count:>7}  {name}" for name, count in listing.items()]
        click.echo("\n".join(lines) or "No pictures yet. `corpus add PATH` imports some.")
        _echo_shortage(engine)
    else:
        click.echo("\n".join(listing))


@corpus.command()
@click.argument("category")
@click.argument("pictures", nargs=-1)
def remove(category: str, pictures: tuple[str, ...]) -> None:
    """Remove a CATEGORY, or only the named PICTURES of it, with their tiles."""
    engine, _ = open_install(changing=True)
    click.echo(f"Removed {remove_sources(engine, category, pictures)}.")
    _echo_shortage(engine)


@corpus.command()
@click.argument("category")
@click.argument("names", metavar="[LANGUAGE=NAME]...", nargs=-1)
def translate(category: str, names: tuple[str, ...]) -> None:
    """Name a CATEGORY in other languages, as in de=Hund. An empty NAME removes one."""
    if stray := [name for name in names if "=" not in name]:
        raise CaptchaError(f"{stray[0]!r} is not LANGUAGE=NAME, as in de=Hund.")
    kept = translate_category(
        open_install(changing=True)[0], category, dict(name.split("=", 1) for name in names)
    )
    click.echo("\n".join(f"{language:<6} {name}" for language, name in kept.items()) or "No translations.")


@corpus.command()
@click.option("--all", "everything", is_flag=True, help="List every picture, with its counts.")
@json_option
def review(everything: bool, as_json: bool) -> None:
    """List the pictures that were set aside because people get them wrong."""
    rows = exposure(open_install()[0], set_aside_only=not everything)
    if as_json:
        echo_json(rows)
        return
    click.echo("   shown revealed   missed  picture" if rows else "No pictures to review.")
    for row in rows:
        counts = " ".join(f"{row[count]:>8}" for count in ("showings", "reveals", "misses"))
        click.echo(f"{counts}  {row['category']}/{row['picture']}{' (set aside)' * row['set_aside']}")


@corpus.command()
@click.argument("category")
@click.argument("pictures", nargs=-1)
def restore(category: str, pictures: tuple[str, ...]) -> None:
    """Put a CATEGORY's set-aside pictures back in service, or only the named PICTURES."""
    click.echo(f"Restored {restore_sources(open_install(changing=True)[0], category, pictures)}.")


def _open_for_import(path: Path | None) -> tuple[Engine, Settings]:
    """Open the install, and create it only if there is something at `path` to import."""
    if path:
        require_present(path)
    return open_install(changing=True, creating=path is not None)


def _import(engine: Engine, path: Path, category: str | None) -> ImportReport:
    report = import_corpus(engine, path, category, partial(tqdm, unit=" files", leave=False, disable=None))
    for name, reason in report.skipped:
        click.echo(f"Skipped {name}: {reason}", err=True)
    if not report.added and not report.already_present:
        raise CaptchaError(f"{path} has no picture that could be imported.")
    click.echo(
        f"Added {report.added}, already present {report.already_present}, skipped {len(report.skipped)}."
    )
    return report


def _echo_shortage(engine: Engine) -> None:
    with engine.connect() as connection:
        if lack := shortage(connection):
            click.echo(lack)
