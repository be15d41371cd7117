import click

from captcha_server.cli.shared import open_install
lazy from captcha_server.operations import accounts
lazy from captcha_server.operations.accounts import (
    add_user,
    checked_name,
    hashed,
    remove_user,
    reset_password,
)


@click.group()
def user() -> None:
    """Manage who may sign in to the dashboard."""


@user.command()
@click.argument("name")
def add(name: str) -> None:
    """Add a user. It asks for the password."""
    checked, password_hash = checked_name(name), _new_password()
    add_user(open_install(changing=True, creating=True)[0], checked, password_hash)
    click.echo(f"Added {name}.")


@user.command()
@click.argument("name")
def reset(name: str) -> None:
    """Set a user's password, and sign them out everywhere."""
    reset_password(open_install(changing=True)[0], name, _new_password())
    click.echo(f"Set the password of {name}.")


@user.command()
@click.argument("name")
def remove(name: str) -> None:
    """Remove a user."""
    remove_user(open_install(changing=True)[0], name)
    click.echo(f"Removed {name}.")


@user.command("list")
def list_users() -> None:
    """Show every user."""
    click.echo("\n".join(accounts.list_users(open_install()[0])) or "No users yet. `user add NAME` adds one.")


def _new_password() -> str:

    return hashed(click.prompt("Password", hide_input=True, confirmation_prompt=True))
