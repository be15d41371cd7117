from typing import Any

import click
import msgspec

from captcha_server.cli.setting_flags import given_settings, setting_flags
from captcha_server.cli.shared import echo_json, json_option, open_install, open_install_or_blank
from captcha_server.recipes import DEFAULT_ATTACK, PRESETS, vary
lazy from captcha_server.audit.approval import Verdict, read_verdicts
lazy from captcha_server.challenges.sites import listed_site
lazy from captcha_server.pool import recipe_book
lazy from captcha_server.pool.recipe_book import activate_recipe, find_recipe, save_recipe
lazy from captcha_server.pool.supplies import FOR_SITES, default_supply


@click.group()
def recipe() -> None:
    """Choose the attack and the settings that tiles are made with."""


@recipe.command("list")
@json_option
def list_recipes(as_json: bool) -> None:
    """Show the saved recipes. A star marks the active one, and --json gives every setting."""
    engine, _ = open_install_or_blank()
    active = recipe_book.active_recipe(engine)
    with engine.connect() as connection:
        by_supply = {supply: read_verdicts(connection, supply) for supply in FOR_SITES["own"]}
        default = default_supply(connection)
    rows = [
        {
            "recipe": str(saved),
            "active": saved == active,
            "gate": _approval(by_supply[default].get(saved.id)),
            "approval": {supply.corpus: _approval(each.get(saved.id)) for supply, each in by_supply.items()},
            **msgspec.to_builtins(saved.recipe),
        }
        for saved in recipe_book.list_recipes(engine)
    ]
    if as_json:
        echo_json(rows)
        return
    for row in rows:
        click.echo(
            f"{'*' if row['active'] else ' '} {row['recipe']:<24} {row['attack']['name']:<7} "
            f"alpha {row['alpha']:<5g} epsilon {row['epsilon']:<4g} "
            f"approval {row['approval']['scenes']} on scenes, {row['approval']['own']} on your pictures"
        )


@recipe.command()
@click.argument("name")
@click.option("--attack", type=click.Choice(list(PRESETS), case_sensitive=False), default=DEFAULT_ATTACK)
@click.option("--activate", is_flag=True, help="Also make it the active recipe.")
@setting_flags(PRESETS.values())
def save(name: str, attack: str, activate: bool, **settings: Any) -> None:
    """Save an attack's preset, with your changes, as the next version of NAME."""
    varied = vary(PRESETS[attack], given_settings(settings))
    engine, _ = open_install(changing=True, creating=True)
    saved = save_recipe(engine, name, varied)
    if activate:
        activate_recipe(engine, saved)
    click.echo(f"Saved {'and activated ' * activate}{saved}.")


@recipe.command()
@click.argument("name")
@click.option("--site", "sitekey", metavar="SITEKEY", help="For this site alone.")
def activate(name: str, sitekey: str | None) -> None:
    """Make new tiles by NAME, or by NAME:VERSION."""
    engine, _ = open_install(changing=True)
    saved = find_recipe(engine, name)
    activate_recipe(engine, saved, sitekey and listed_site(engine, sitekey).sitekey)
    click.echo(f"Activated {saved}. The present tiles serve until it is approved and has enough of its own.")


def _approval(verdict: Verdict | None) -> str:
    return "untried" if verdict is None else "passed" if verdict.passed else "failed"
