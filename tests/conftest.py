import os

import pytest
from click.testing import CliRunner
from hypothesis import settings as hypothesis_settings

from captcha_server.cli import main
from captcha_server.db import open_database
from captcha_server.settings import read_settings
from tests.support.postgres import fresh_database, running_postgres

hypothesis_settings.register_profile(
    "seeded", derandomize=True, max_examples=60, deadline=None, database=None
)
hypothesis_settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def data_dir(tmp_path, monkeypatch):
    """No test sees the settings or the data of whoever runs it."""
    for name in [name for name in os.environ if name.startswith("CAPTCHA_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("CAPTCHA_DATA_DIR", str(tmp_path / "data"))
    return tmp_path / "data"


@pytest.fixture(scope="session")
def postgres():
    with running_postgres() as server:
        yield server


@pytest.fixture(params=["sqlite", "postgresql"])
def each_database(request, data_dir, monkeypatch):
    if request.param == "postgresql":
        monkeypatch.setenv("CAPTCHA_DATABASE_URL", fresh_database(request.getfixturevalue("postgres")))


@pytest.fixture
def settings(request):
    if "each_database" in request.fixturenames:
        request.getfixturevalue("each_database")
    return read_settings()


@pytest.fixture
def engine(settings):
    engine = open_database(settings)
    yield engine
    engine.dispose()


@pytest.fixture
def cli():
    def run(*arguments, fails=False):
        result = CliRunner().invoke(main, [str(argument) for argument in arguments], catch_exceptions=False)
        assert bool(result.exit_code) == fails, result.output
        return result

    return run
