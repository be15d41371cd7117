import errno
from typing import Any
lazy import sqlite3

import click
lazy from sqlalchemy.exc import DBAPIError

from captcha_server.errors import CaptchaError, database_failure
from captcha_server.redaction import redact


class OneLineFailures(click.Group):
    """Reports what an operator can mend as one line. Anything else is a bug, and keeps its traceback."""

    def invoke(self, context: click.Context) -> Any:
        try:
            return super().invoke(context)
        except (CaptchaError, OSError) as error:
            if getattr(error, "errno", None) == errno.EPIPE:
                raise  # Click ends quietly when the reader of a pipe has left.
            raise click.ClickException(redact(str(error))) from error
        except click.ClickException as error:
            if (said := error.format_message()) == redact(said):
                raise
            raise click.UsageError(redact(said)) from None  # Click quotes what was typed.
        except click.exceptions.Exit, click.Abort:
            raise  # So that --help does not load SQLAlchemy to try the next clause.
        except (DBAPIError, sqlite3.Error) as error:
            raise click.ClickException(database_failure(error)) from error
