"""Run by captcha_server.db.migration, which supplies the connection and its transaction."""

from alembic import context

from captcha_server.db.schema import metadata

context.configure(connection=context.config.attributes["connection"], target_metadata=metadata)
context.run_migrations()
