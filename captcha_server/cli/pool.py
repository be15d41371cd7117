from pathlib import Path

import click
lazy from tqdm import tqdm
lazy from tqdm.contrib.logging import logging_redirect_tqdm

from captcha_server.balance import MIN_PAIRS
from captcha_server.cli.shared import open_install, pictures_option
from captcha_server.settings import read_settings
lazy from captcha_server.audit.approval import judge_recipe
lazy from captcha_server.challenges.export import export_challenges
lazy from captcha_server.operations.exports import exporting_to, holds_challenges
lazy from captcha_server.operations.pool_files import load_pool, save_pool
lazy from captcha_server.operations.snapshots import Kind, open_snapshot
lazy from captcha_server.pool.generator import Generator
lazy from captcha_server.pool.recipe_book import active_recipe
lazy from captcha_server.pool.serving import servable
lazy from captcha_server.pool.status import describe_pool
lazy from captcha_server.pool.supplies import DEMO, SCENES, SUPPLIES


@click.command()
@click.option("--count", required=True, type=click.IntRange(min=1), help="How many tiles to admit.")
@pictures_option
def generate(count: int, pictures: str | None) -> None:
    """Make tiles by the active recipe, then exit."""
    engine, settings = open_install(creating=True)
    generator = Generator(engine, settings)
    supply = SUPPLIES[pictures] if pictures else generator.default_supply()
    batches = generator.generate(count, supply if pictures else None)
    with tqdm(total=count, unit="tile") as progress, logging_redirect_tqdm():
        for admitted in batches:
            progress.update(admitted)
    saved = active_recipe(engine)
    rejected = generator.rejections(saved)
    click.echo(f"Admitted {count} tiles.{f' Rejected others ({rejected}).' if rejected else ''}")
    if verdict := judge_recipe(generator, supply, saved):
        click.echo(f"Recipe {saved} {verdict}.")
    click.echo(describe_pool(engine, supply))
    with engine.connect() as connection:
        demo_is_empty = not servable(connection, DEMO.corpus).recipe_for()
    if supply is SCENES and demo_is_empty:  # The demo may show none of the tiles that sites get.
        click.echo(f"Made {sum(generator.generate(2 * MIN_PAIRS, DEMO))} more for the demo.")


@click.command()
@click.argument("folder", metavar="DIR", type=click.Path(file_okay=False, path_type=Path))
@click.option("--challenges", default=100, type=click.IntRange(1, 10**6), help="How many to assemble.")
@pictures_option
def export(folder: Path, challenges: int, pictures: str | None) -> None:
    """Write challenges, their tiles and their answers to DIR, without spending the pool."""
    engine, _ = open_install()
    with exporting_to(folder, holds_challenges) as staged:
        tiles = export_challenges(engine, staged, challenges, pictures)
    click.echo(f"Wrote {challenges} challenges and {tiles} tiles to {folder}. Keep them private.")


@click.group()
def pool() -> None:
    """Carry tiles to a server that runs with --no-generator."""


@pool.command()
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
@pictures_option
def save(file: Path, pictures: str | None) -> None:
    """Write the tiles in service to FILE, with their sources and recipe."""
    tiles = save_pool(open_install()[0], file, pictures)
    click.echo(f"Wrote {tiles} tiles to {file}. It holds their answers, so keep it private.")


@pool.command()
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
def load(file: Path) -> None:
    """Add the tiles that `pool save` wrote to FILE, and activate their recipe."""
    with open_snapshot(file, Kind.POOL, read_settings().data_dir) as saved:
        engine, settings = open_install(changing=True, creating=True)
        supply, outcomes = load_pool(engine, settings, saved)
    click.echo(f"Tiles: {', '.join(f'{count} {outcome}' for outcome, count in (+outcomes).items())}.")
    click.echo(describe_pool(engine, supply))
