"""The commands that import, list and edit the operator's own pictures."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from math import ceil
from pathlib import Path

import click
lazy from sqlalchemy import Engine
lazy from tqdm import tqdm

from captcha_server.cli.shared import echo_json, json_option, open_install, open_install_or_blank, share_bar
from captcha_server.errors import CaptchaError
from captcha_server.settings import Settings
lazy from captcha_server.corpus.ambiguity import AmbiguousError
lazy from captcha_server.corpus.browsing import exposure, pictures_where
lazy from captcha_server.corpus.categories import (
    count_sources,
    in_corpus,
    own_category,
    source_names,
    translate_category,
)
lazy from captcha_server.corpus.editing import (
    confirm_suggestions,
    remove_sources,
    rename_category,
    restore_sources,
)
lazy from captcha_server.corpus.entries import open_entries
lazy from captcha_server.corpus.importing import ImportReport, store_decoded
lazy from captcha_server.corpus.label_files import MAX_BYTES, read_labels
lazy from captcha_server.corpus.labelling import FileIndex, LooseFile, import_labels, label_imported
lazy from captcha_server.corpus.names import checked_name, checked_names, is_code
lazy from captcha_server.corpus.readiness import shortage
lazy from captcha_server.corpus.reading import (
    LARGE_IMPORT,
    UNSORTED,
    Decoder,
    Placed,
    count_categories,
    place,
)
lazy from captcha_server.db.schema import Corpus, sources
lazy from captcha_server.lab.suggestions import suggest_categories
lazy from captcha_server.operations.corpus_status import Loss, UnconfirmedError, corpus_status, watching

_PICTURES_WORTH_A_QUESTION = 1000
_NO_PICTURES = "No pictures yet. `corpus add PATH` imports some."
_NAMES_HELP = "The encoding of file names that are not in UTF-8, such as cp932."
_yes_option = click.option("--yes", "-y", is_flag=True, help="Do not ask. Only a terminal is ever asked.")


@click.group()
def corpus() -> None:
    """Import, review and remove your pictures."""


@corpus.command()
@click.argument("path", type=click.Path(path_type=Path))
@click.option("--category", help="Put every picture in this category, whatever its folder.")
@click.option("--level", type=click.IntRange(1), help="Which folder inside PATH names the category, from 1.")
@click.option("--encoding", help=_NAMES_HELP)
@click.option("--dry-run", is_flag=True, help="Show the categories found, and import nothing.")
@_yes_option
def add(
    path: Path, category: str | None, level: int | None, encoding: str | None, dry_run: bool, yes: bool
) -> None:
    """Import a folder, zip or tar of CATEGORY/pictures."""
    with _naming_choices(), open_entries(path, encoding) as entries:
        files = place(entries, category and checked_name(category), level)
        if any(not entry.fault for entry in entries) and all(file.entry.fault for file in files):
            raise CaptchaError(
                f"{path} has no category folders. Use CATEGORY/picture, --category, `corpus label` with a "
                "label file, or `corpus suggest`."
            )
        counts = count_categories(files)
        if dry_run or (not category and sum(counts.values()) >= LARGE_IMPORT):
            _echo_found(counts, sum(bool(file.entry.fault) for file in files))
        if dry_run:
            return
        if not category and sum(counts.values()) >= _PICTURES_WORTH_A_QUESTION and _may_ask(yes):
            click.confirm("Import them?", default=True, abort=True)
        engine, _, _ = _import(path, files)
    _echo_shortage(engine)


@corpus.command()
@click.argument("path", required=False, type=click.Path(path_type=Path))
@click.option("--categories", required=True, metavar="A,B,...", help="The categories to choose from.")
@click.option("--encoding", help=_NAMES_HELP)
def suggest(path: Path | None, categories: str, encoding: str | None) -> None:
    """Import PATH as unsorted, and have SigLIP suggest a category for every unsorted picture."""
    names = checked_names(categories)
    if path:
        with _naming_choices(), open_entries(path, encoding) as entries:
            engine, settings, _ = _import(path, place(entries, UNSORTED))
    else:
        engine, settings = open_install(changing=True)
    with share_bar() as progress:
        suggest_categories(engine, settings, names, progress)
    with engine.connect() as connection:
        for row in connection.execute(
            pictures_where(in_corpus(Corpus.UNSORTED)).order_by("category", "confidence")
        ):
            click.echo(f"{row.confidence:>5.0%}  {row.category or '(none of these)'}/{row.name}")
    click.echo(
        "These are model-labelled, and serve nobody until `corpus confirm` or the dashboard confirms them."
    )


@corpus.command()
@click.option("--least", default=0.9, type=click.FloatRange(0, 1), help="Leave those of a lower confidence.")
def confirm(least: float) -> None:
    """Accept the categories that `corpus suggest` gave."""
    engine, _ = open_install(changing=True)
    click.echo(f"Confirmed {confirm_suggestions(engine, sources.c.confidence >= least)}.")
    _echo_shortage(engine)


@corpus.command()
@click.argument("labels", metavar="CSV", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.argument("path", required=False, type=click.Path(path_type=Path))
@click.option("--column", help="The heading or number of the column that has the categories.")
@click.option("--encoding", help="The encoding of the CSV file, such as cp1251.")
@click.option("--path-encoding", help=_NAMES_HELP)
def label(
    labels: Path, path: Path | None, column: str | None, encoding: str | None, path_encoding: str | None
) -> None:
    """Label pictures from a CSV of file names and categories.

    PATH is imported first, and the names then mean its files. Without PATH, they mean unsorted pictures.
    """
    with labels.open("rb") as file:
        data = file.read(MAX_BYTES + 1)
    if path:
        with _naming_choices("path-"), open_entries(path, path_encoding) as entries, _naming_choices():
            files = place(entries, UNSORTED)
            # It is checked first, so that a label file with a fault imports nothing.
            rows = read_labels(
                data, FileIndex(LooseFile(file.path) for file in files).knows, encoding, column
            )
            engine, _, imported = _import(path, files)
        report = label_imported(engine, rows, imported.loose, watching(_warn))
    else:
        engine, _ = open_install(changing=True)
        with _naming_choices():
            report = import_labels(engine, data, encoding, column)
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
        click.echo("\n".join(lines) or _NO_PICTURES)
        _echo_shortage(engine)
    else:
        click.echo("\n".join(listing))


@corpus.command()
@click.argument("category", required=False)
@json_option
def status(category: str | None, as_json: bool) -> None:
    """Say how many of each category's pictures serve, or why each picture of one CATEGORY does not."""
    engine, settings = open_install_or_blank()
    with engine.connect() as connection:
        found = corpus_status(connection, settings)
        one = found.categories.get(own_category(connection, category)) if category else None
    if category:
        pictures = sorted(one.pictures.values()) if one else []
        if as_json:
            echo_json([picture._asdict() for picture in pictures])
        else:
            click.echo("\n".join(f"{name}: {state}. {reason}".strip() for name, state, reason in pictures))
    elif as_json:
        echo_json(
            {each.name: {"states": each.counts, "needs": each.needs} for each in found.categories.values()}
        )
    else:
        for each in found.categories.values():
            counts = ", ".join(f"{count} {state}" for state, count in each.counts.items())
            click.echo(f"{each.name}: {counts}. {each.advice}{'.' * bool(each.advice)}".strip())
        if found.owed:
            left = f" Time left: about {ceil(found.seconds_left / 60):,} min." if found.seconds_left else ""
            click.echo(f"Crafted {found.crafted:,} of {found.crafted + found.owed:,}.{left}")
        if found.hindrance or not found.categories:
            click.echo(found.hindrance or _NO_PICTURES)


@corpus.command()
@click.argument("category")
@click.argument("pictures", nargs=-1)
@click.option("--dry-run", is_flag=True, help="Say what would leave service, and remove nothing.")
@_yes_option
def remove(category: str, pictures: tuple[str, ...], dry_run: bool, yes: bool) -> None:
    """Remove a CATEGORY, or only the named PICTURES of it, with their tiles."""
    engine, _ = open_install(changing=not dry_run)

    def check(loss: Loss) -> None:
        if dry_run or (loss.questions and _may_ask(yes)):
            raise UnconfirmedError(loss)  # The database must not stay locked while someone decides.
        _warn(loss)

    try:
        removed = remove_sources(engine, category, pictures, watching(check))
    except UnconfirmedError as loss:
        click.echo(loss)
        if dry_run:
            return
        click.confirm("Remove them?", abort=True)
        removed = remove_sources(engine, category, pictures)
    click.echo(f"Removed {removed}.")
    _echo_shortage(engine)


@corpus.command()
@click.argument("category")
@click.argument("name")
def rename(category: str, name: str) -> None:
    """Give a CATEGORY the NAME that visitors are asked for."""
    engine, _ = open_install(changing=True)
    with engine.connect() as connection:
        category_id = own_category(connection, category)
    rename_category(engine, category_id, name)
    click.echo(f"Renamed {category} to {name}.")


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


@contextmanager
def _naming_choices(prefix: str = "") -> Iterator[None]:
    """Turn input with several readings into an error that gives the option for each."""
    try:
        yield
    except AmbiguousError as error:
        choices = "; ".join(f"{value} for {meaning}" for value, meaning in error.choices.items())
        raise CaptchaError(f"{error} Choose with --{prefix}{error.name}: {choices}.") from error


def _warn(loss: Loss) -> None:
    if loss.questions:
        click.echo(loss, err=True)


def _may_ask(yes: bool) -> bool:
    return not yes and sys.stdin.isatty() and sys.stdout.isatty()


def _import(path: Path, files: Sequence[Placed]) -> tuple[Engine, Settings, ImportReport]:
    # Decoding starts while the database's libraries load. Its threads need the interpreter often and briefly.
    click.get_current_context().call_on_close(partial(sys.setswitchinterval, sys.getswitchinterval()))
    sys.setswitchinterval(1e-4)
    with Decoder(files) as decoder:
        engine, settings = open_install(changing=True, creating=True)
        progress = partial(tqdm, unit=" files", leave=False) if sys.stderr.isatty() else iter
        report = store_decoded(engine, decoder, progress)
    for name, reason in report.skips_in_brief():
        click.echo(f"Skipped {name}: {reason}", err=True)
    if not report.added and not report.already_present:
        raise CaptchaError(f"{path} has no picture that could be imported.")
    click.echo(
        f"Added {report.added}, already present {report.already_present}, skipped {len(report.skipped)}."
    )
    return engine, settings, report


def _echo_found(counts: dict[str, int], left_out: int) -> None:
    click.echo(f"Found {sum(counts.values()):,} pictures in these categories:")
    for name, count in counts.items():
        click.echo(f"{count:>7}  {name}")
    if left_out:
        click.echo(f"{left_out:>7}  files outside them, or unusable, which are skipped")


def _echo_shortage(engine: Engine) -> None:
    with engine.connect() as connection:
        lack, names = shortage(connection), count_sources(connection, Corpus.OWN)
    if code := next(filter(is_code, names), None):
        click.echo(f"Visitors will not understand a name such as {code}. `corpus rename` changes it.")
    if lack:
        click.echo(lack)
