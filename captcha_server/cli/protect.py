"""The rules of forward authentication."""

import click
lazy import msgspec

from captcha_server.cli.shared import echo_json, json_option, open_install
from captcha_server.settings import Settings
lazy from captcha_server.protect.rules import Rules, change_rules, move_entries, read_rules

_sitekey = click.argument("sitekey")
_entries = click.argument("entries", metavar="PATH_OR_NETWORK...", nargs=-1, required=True)


@click.group()
def protect() -> None:
    """Set the rules by which a reverse proxy guards a whole site."""


@protect.command()
@_sitekey
@json_option
def show(sitekey: str, as_json: bool) -> None:
    """Show a site's rules."""
    engine, settings = open_install()
    rules = read_rules(engine, sitekey)
    if as_json:
        echo_json(msgspec.structs.asdict(rules))
    else:
        _echo_rules(rules, settings)


@protect.command("open")
@_sitekey
@_entries
def let_through(sitekey: str, entries: tuple[str, ...]) -> None:
    """Let paths or networks through with no pass.

    A path that ends with a slash, such as /api/, covers all below it. A network is like 192.0.2.0/24.
    """
    engine, settings = open_install(changing=True)
    _echo_rules(move_entries(engine, sitekey, entries, to="open"), settings)


@protect.command()
@_sitekey
@_entries
def ask(sitekey: str, entries: tuple[str, ...]) -> None:
    """Always ask for a grid at these paths, or from these networks.

    This holds inside an open path or network, and on a site whose puzzle is auto.
    """
    engine, settings = open_install(changing=True)
    _echo_rules(move_entries(engine, sitekey, entries, to="ask"), settings)


@protect.command()
@_sitekey
@_entries
def remove(sitekey: str, entries: tuple[str, ...]) -> None:
    """Remove the rules for these paths or networks."""
    engine, settings = open_install(changing=True)
    _echo_rules(move_entries(engine, sitekey, entries, to=None), settings)


@protect.command("set")
@_sitekey
@click.option("--hours", type=int, help="How long a pass lasts. 24 at first.")
@click.option("--requests", type=int, help="How many requests a pass allows. 5,000 at first.")
def set_limits(sitekey: str, **limits: int | None) -> None:
    """Change what a new pass allows."""
    engine, settings = open_install(changing=True)
    given = {name: value for name, value in limits.items() if value is not None}
    _echo_rules(change_rules(engine, sitekey, **given), settings)


def _echo_rules(rules: Rules, settings: Settings) -> None:
    click.echo(f"Let through:  {' '.join(rules.open) or 'nothing'}")
    click.echo(f"Always asked: {' '.join(rules.ask) or 'nothing'}")
    click.echo(f"A pass lasts for {rules.hours:,} h or {rules.requests:,} requests.")
    if rules.has_networks and not settings.trusted_proxies:
        click.echo("Rules for networks apply only if the server runs with CAPTCHA_TRUSTED_PROXIES.", err=True)
