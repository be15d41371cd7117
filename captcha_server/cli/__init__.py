"""The commands. They import lazily, so that each loads only the libraries that it uses."""

import click

from captcha_server.cli.audit import audit
from captcha_server.cli.corpus import corpus
from captcha_server.cli.failures import OneLineFailures
from captcha_server.cli.perturb import perturb
from captcha_server.cli.pool import export, generate, pool
from captcha_server.cli.protect import protect
from captcha_server.cli.recipe import recipe
from captcha_server.cli.reproduce import reproduce
from captcha_server.cli.serve import generator_service, serve, web_service, worker
from captcha_server.cli.site import site
from captcha_server.cli.study import study
from captcha_server.cli.upkeep import backup, doctor, models, restore
from captcha_server.cli.user import user
from captcha_server.logs import configure_logs


@click.group(
    cls=OneLineFailures,
    commands=[
        serve,
        worker,
        pool,
        backup,
        restore,
        doctor,
        models,
        corpus,
        generate,
        site,
        protect,
        user,
        study,
        export,
        audit,
        recipe,
        perturb,
        reproduce,
        web_service,
        generator_service,
    ],
    context_settings={"help_option_names": ["-h", "--help"], "show_default": True},
)
@click.version_option(package_name="captcha-server")
def main() -> None:
    """A self-hosted image CAPTCHA. CAPTCHA_DATA_DIR says where its state is kept."""
    configure_logs()
