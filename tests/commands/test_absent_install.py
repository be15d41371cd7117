"""A command that can only act on an install never makes one."""

import json
import os
import subprocess
import sys

import psycopg
import pytest

NEEDING_AN_INSTALL = [
    "audit",
    "backup out",
    "corpus confirm",
    "corpus remove ant",
    "corpus restore ant",
    "corpus review",
    "corpus translate ant de=Ameise",
    "doctor",
    "export out",
    "pool save out",
    "recipe activate soft",
    "site list",
    "site remove key",
    "site set key",
    "study export 1 out",
    "study list",
    "user list",
    "user remove ada",
    "user reset ada",
]


@pytest.fixture
def nothing_is_made(each_database, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield
    assert list(tmp_path.iterdir()) == []
    if url := os.environ.get("CAPTCHA_DATABASE_URL"):
        with psycopg.connect(url) as connection:
            assert connection.execute("SELECT * FROM pg_tables WHERE schemaname = 'public'").fetchall() == []


def test_commands_that_need_an_install_say_that_there_is_none(nothing_is_made, cli):
    for command in NEEDING_AN_INSTALL:
        assert "There is no install" in cli(*command.split(), fails=True).output, command


def test_the_default_recipe_is_listed_without_an_install(nothing_is_made, cli):
    [default] = json.loads(cli("recipe", "list", "--json").stdout)
    assert (default["recipe"], default["active"]) == ("default:1", True)


def test_a_model_is_downloaded_without_an_install(nothing_is_made, cli):
    assert "resnet18" in cli("models", "download", "timm/resnet18.a1_in1k").stdout


def test_a_refused_argument_makes_no_install(nothing_is_made, cli):
    assert "wildcard" in cli("site", "add", "*.example.com", fails=True).stderr
    assert "not a design" in cli("study", "create", __file__, fails=True).stderr


def test_help_loads_no_heavy_library():
    program = """
import sys
from captcha_server.cli import main
for command in [[], *([name] for name in main.commands)]:
    main([*command, "--help"], standalone_mode=False)
print({"sqlalchemy", "flask", "torch", "numpy"} & sys.modules.keys(), file=sys.stderr)
"""
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stderr == "set()\n"
