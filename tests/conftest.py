import functools
import itertools
import os
import time

import pytest
from click.testing import CliRunner
from hypothesis import settings as hypothesis_settings

from captcha_server.cli import main
from captcha_server.db import open_database
from captcha_server.scenes import rendering
from captcha_server.settings import read_settings
from captcha_server.web import create_app
from tests.support.operators import Operator, add_operator
from tests.support.pools import add_pictures, stock_without_noise
from tests.support.postgres import fresh_database, running_postgres
from tests.support.visits import Visit

hypothesis_settings.register_profile(
    "seeded", derandomize=True, max_examples=60, deadline=None, database=None
)
hypothesis_settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption(
        "--postgresql", action="store_true", help="Give every test PostgreSQL in place of SQLite."
    )


@pytest.fixture(autouse=True)
def data_dir(request, tmp_path, monkeypatch):
    """No test sees the settings or the data of whoever runs it."""
    for name in [name for name in os.environ if name.startswith("CAPTCHA_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("CAPTCHA_DATA_DIR", str(tmp_path / "data"))
    monkeypatch.setenv("CAPTCHA_GRID_HASHES", "64")  # Real work, but little of it.
    monkeypatch.setenv("CAPTCHA_AUDIT_SAMPLE", "0")
    monkeypatch.setenv("CAPTCHA_SCENES", "12")
    if request.config.getoption("postgresql") and not request.node.get_closest_marker("sqlite"):
        monkeypatch.setenv("CAPTCHA_DATABASE_URL", fresh_database(request.getfixturevalue("postgres")))
    return tmp_path / "data"


@pytest.fixture(scope="session", autouse=True)
def cut_outs_rendered_once():
    """Rendering every object takes a second, and each new generator would do so several times."""
    rendered, turns = functools.cache(lambda _: rendering.render_all()), itertools.count()
    with pytest.MonkeyPatch.context() as patch:
        for module in ("pool.pictures", "audit.fine_tuned_solvers"):
            patch.setattr(f"captcha_server.{module}.render_all", lambda: rendered(next(turns) % 3))
        yield


@pytest.fixture
def short_audits(monkeypatch):
    monkeypatch.setattr("captcha_server.audit.playing.GRIDS", 2000)


@pytest.fixture(scope="session")
def postgres():
    with running_postgres() as server:
        yield server


@pytest.fixture(params=["sqlite", "postgresql"])
def each_database(request, data_dir, monkeypatch):
    monkeypatch.delenv("CAPTCHA_DATABASE_URL", raising=False)
    if request.param == "postgresql":
        monkeypatch.setenv("CAPTCHA_DATABASE_URL", fresh_database(request.getfixturevalue("postgres")))


@pytest.fixture
def settings(request, monkeypatch):
    if "each_database" in request.fixturenames:
        request.getfixturevalue("each_database")
    marked = request.node.get_closest_marker("settings")
    for name, value in marked.kwargs.items() if marked else ():
        monkeypatch.setenv(f"CAPTCHA_{name.upper()}", str(value))  # So that a real server gets them too.
    return read_settings()


@pytest.fixture
def engine(settings):
    engine = open_database(settings)
    yield engine
    engine.dispose()


@pytest.fixture
def app(engine, settings):
    app = create_app(settings)
    yield app
    app.extensions["install"].flow.counters.flush()
    app.extensions["install"].engine.dispose()


@pytest.fixture(params=["sqlite", "postgresql"])
def elsewhere(request, tmp_path, monkeypatch):
    """Call it to turn commands to a second, empty install. It returns that one's engine and settings."""
    engines = []

    def move():
        monkeypatch.setenv("CAPTCHA_DATA_DIR", str(tmp_path / "elsewhere"))
        url = request.param == "postgresql" and fresh_database(request.getfixturevalue("postgres"))
        monkeypatch.setenv("CAPTCHA_DATABASE_URL", url or "")
        engines.append(open_database(read_settings()))
        return engines[-1], read_settings()

    yield move
    for engine in engines:
        engine.dispose()


@pytest.fixture
def visit(engine, app):
    add_pictures(engine, {"ant": 7, "bee": 7})
    stock_without_noise(engine)
    return Visit.to_new_site(engine, app)


@pytest.fixture
def advance_clock(monkeypatch):
    """Stops the clock, and moves it on by so many seconds at each call."""
    now = [time.time()]
    monkeypatch.setattr(time, "time", lambda: now[0])
    return lambda seconds: now.__setitem__(0, now[0] + seconds)


@pytest.fixture
def cli():
    def run(*arguments, fails=False):
        result = CliRunner().invoke(main, [str(argument) for argument in arguments], catch_exceptions=False)
        assert bool(result.exit_code) == fails, result.output
        return result

    return run


@pytest.fixture
def operator(app, engine):
    add_operator(engine)
    return Operator(app).sign_in()
