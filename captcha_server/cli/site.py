import sys
from collections.abc import Callable
from typing import Any

import click

from captcha_server.challenges.difficulty import DIFFICULTIES
from captcha_server.cli.setting_flags import given_settings
from captcha_server.cli.shared import echo_json, json_option, open_install
lazy from captcha_server.challenges import sites
lazy from captcha_server.operations.site_verdicts import SiteVerdict, read_state


def _site_options(command: Callable[..., None]) -> Callable[..., None]:
    for option in (
        click.option(
            "--pictures",
            type=click.Choice(["scenes", "own"], case_sensitive=False),
            help="Rendered scenes, or your own pictures. At first, your own whenever they can serve.",
        ),
        click.option(
            "--puzzle",
            type=click.Choice(["always", "auto"], case_sensitive=False),
            help="Show every visitor a grid, as at first, or only those without a calm record.",
        ),
        click.option(
            "--proof-route/--no-proof-route",
            default=None,
            help="Offer a route without pictures. On at first.",
        ),
        click.option("--contact", help="An email address or link for visitors who cannot pass."),
        click.option(
            "--difficulty",
            type=click.Choice(list(DIFFICULTIES), case_sensitive=False),
            help="Normal at first. Your own pictures get the strictest that any of their sites has.",
        ),
    ):
        command = option(command)
    return command


@click.group()
def site() -> None:
    """Register the sites that show the widget."""


@site.command()
@click.argument("hostnames", metavar="HOSTNAME...", nargs=-1, required=True)
@_site_options
@json_option
def add(hostnames: tuple[str, ...], as_json: bool, **options: Any) -> None:
    """Make a sitekey and a secret. Each HOSTNAME covers its subdomains."""
    sites.checked_hostnames(hostnames)  # A mistake is refused before it can create an install.
    engine, _ = open_install(changing=True, creating=True)
    added, secret = sites.add_site(engine, hostnames, **given_settings(options))
    if as_json:
        echo_json({"sitekey": added.sitekey, "secret": secret, "hostnames": added.hostnames})
        return
    click.echo(f"Hostnames: {', '.join(added.hostnames)}")
    click.echo(f"Sitekey:   {added.sitekey}")
    click.echo(f"Secret:    {secret} (shown only now)")
    if not added.contact:
        click.echo("Visitors who cannot pass need a way to reach you: `site set SITEKEY --contact ADDRESS`.")


@site.command("set")
@click.argument("sitekey")
@_site_options
def set_options(sitekey: str, **options: Any) -> None:
    """Change a site's options. Running servers follow at once."""
    echo_json(vars(sites.change_site(open_install(changing=True)[0], sitekey, **given_settings(options))))


@site.command("list")
@json_option
def list_sites(as_json: bool) -> None:
    """Show each site's sitekey, difficulty and hostnames, and whether it is protected."""
    verdicts = read_state(*open_install()).verdicts
    if as_json:
        echo_json([vars(verdict.site) | {"verdict": _as_json(verdict)} for verdict in verdicts])
    else:
        click.echo("\n".join(map(_as_text, verdicts)) or "No sites yet. `site add HOSTNAME` registers one.")


@site.command()
@click.argument("sitekey")
def remove(sitekey: str) -> None:
    """Remove a site. Its keys, challenges and tokens stop working at once."""
    sites.remove_site(open_install(changing=True)[0], sitekey)
    click.echo(f"Removed {sitekey}.")


def _as_text(verdict: SiteVerdict) -> str:
    """A terminal gets a paragraph. A script gets one line for each site, with the verdict after a tab."""
    listed = f"{verdict.site.sitekey}  {verdict.site.difficulty:<6}  {', '.join(verdict.site.hostnames)}"
    if not sys.stdout.isatty():
        return f"{listed}\t{verdict}"
    return f"{listed}\n{click.wrap_text(str(verdict), initial_indent='  ', subsequent_indent='  ')}"


def _as_json(verdict: SiteVerdict) -> dict[str, Any]:
    return {
        "level": verdict.level,
        "text": str(verdict),
        "serving": bool(verdict.recipe),
        "pictures": verdict.recipe and verdict.pool.supply.corpus,
        "recipe": verdict.recipe and str(verdict.recipe),
        "difficulty": verdict.difficulty,
        "solver_rate": verdict.solver_rate,
        "next_step": verdict.next_step.text,
    }
