import click

from captcha_server.cli.shared import echo_json, json_option, open_install


@click.group()
def site() -> None:
    """Register the sites that show the widget."""


@site.command()
@click.argument("hostnames", metavar="HOSTNAME...", nargs=-1, required=True)
@click.option("--allow-starter", is_flag=True, help="Use the weak, public starter corpus until yours serves.")
@json_option
def add(hostnames: tuple[str, ...], allow_starter: bool, as_json: bool) -> None:
    """Make a sitekey and a secret. Each HOSTNAME covers its subdomains."""
    from captcha_server.challenges.sites import add_site
    from captcha_server.corpus.readiness import usable_sources
    from captcha_server.db.schema import Corpus

    engine, _ = open_install()
    added, secret = add_site(engine, hostnames, allow_starter)
    if as_json:
        echo_json({"sitekey": added.sitekey, "secret": secret, "hostnames": added.hostnames})
        return
    click.echo(f"Hostnames: {', '.join(added.hostnames)}")
    click.echo(f"Sitekey:   {added.sitekey}")
    click.echo(f"Secret:    {secret} (shown only now)")
    with engine.connect() as connection:
        if not added.gets_starter and not usable_sources(connection, Corpus.OWN):
            click.echo("This site gets challenges once you import pictures of your own with `corpus add`.")


@site.command("list")
@json_option
def list_sites(as_json: bool) -> None:
    """Show each site's sitekey and hostnames."""
    from captcha_server.challenges import sites

    listed = sites.list_sites(open_install()[0])
    if as_json:
        echo_json([vars(site) for site in listed])
    else:
        lines = [f"{site.sitekey}  {', '.join(site.hostnames)}" for site in listed]
        click.echo("\n".join(lines) or "No sites yet. `site add HOSTNAME` registers one.")


@site.command()
@click.argument("sitekey")
def remove(sitekey: str) -> None:
    """Remove a site. Its keys, challenges and tokens stop working at once."""
    from captcha_server.challenges.sites import remove_site

    remove_site(open_install()[0], sitekey)
    click.echo(f"Removed {sitekey}.")
