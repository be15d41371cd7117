import stat
import subprocess
import sys

import pytest
from alembic import command
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import text

from captcha_server.challenges.sites import Site, list_sites
from captcha_server.db import open_database
from captcha_server.db.schema import REVISION, metadata
from captcha_server.errors import CaptchaError
from tests.support.pools import rows


def test_the_migrations_build_the_schema(each_database, engine):
    with engine.connect() as connection:
        context = MigrationContext.configure(connection)
        assert compare_metadata(context, metadata) == []
        assert context.get_current_revision() == REVISION


def test_a_database_of_the_first_schema_keeps_its_sites(each_database, settings, monkeypatch):
    with monkeypatch.context() as old:
        old.setattr(command, "upgrade", lambda config, _, upgrade=command.upgrade: upgrade(config, "0001"))
        engine = open_database(settings)
    with engine.begin() as connection:
        connection.execute(
            text("""INSERT INTO sites VALUES ('key', 'digest', '["example.com"]', FALSE, 0)""")
        )
    engine.dispose()
    engine = open_database(settings)
    assert list_sites(engine) == [Site("key", ["example.com"])]
    engine.dispose()


def test_commands_that_start_together_migrate_once(each_database, cli):
    adding = [sys.executable, "-m", "captcha_server", "site", "add", "example.com"]
    assert [process.wait() for process in [subprocess.Popen(adding) for _ in range(4)]] == [0] * 4
    assert len(cli("site", "list").stdout.splitlines()) == 4


def test_a_database_from_a_newer_release_is_refused_untouched(each_database, engine, settings):
    with engine.begin() as connection:
        connection.execute(text("UPDATE alembic_version SET version_num = '9999'"))
    with pytest.raises(CaptchaError, match="newer release"):
        open_database(settings)
    assert rows(engine, text("SELECT * FROM alembic_version")) == [("9999",)]


@pytest.mark.sqlite
def test_only_its_owner_can_read_the_database(engine, data_dir):
    assert {stat.S_IMODE(file.stat().st_mode) for file in data_dir.glob("captcha.db*")} == {0o600}
