import errno
from typing import Any

import click
lazy from sqlalchemy.exc import DBAPIError

from captcha_server.errors import CaptchaError, cause_of


class OneLineFailures(click.Group):
    """Reports what an operator can mend as one line. Anything else is a bug, and keeps its traceback."""

    def invoke(self, context: click.Context) -> Any:
        try:
            return super().invoke(context)
        except (CaptchaError, OSError) as error:
            if getattr(error, "errno", None) == errno.EPIPE:
                raise  # Click ends quietly when the reader of a pipe has left.
            raise click.ClickException(str(error)) from error
        except click.ClickException, click.exceptions.Exit:
            raise  # So that --help does not load SQLAlchemy to try the next clause.
        except DBAPIError as error:
            raise click.ClickException(f"The database failed: {cause_of(error)}") from error
