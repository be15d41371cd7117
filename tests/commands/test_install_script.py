"""The scripts' refusal of an older Python. They run in a copy, and stop before they install anything."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).parents[2]


@pytest.mark.parametrize("script", ["install", "start", "test"])
@pytest.mark.parametrize("python", [sys.executable, "absent-python", ""])
def test_an_older_python_is_refused_in_one_line(tmp_path, script, python):
    shutil.copytree(CHECKOUT / "scripts", tmp_path / "scripts")
    shutil.copy(CHECKOUT / "pyproject.toml", tmp_path)
    (tmp_path / ".python-version").write_text("3.999\n")  # Every real Python is older.
    command = [tmp_path / "scripts" / script]
    result = subprocess.run(command, env=os.environ | {"PYTHON": python}, capture_output=True, text=True)
    [line] = result.stderr.splitlines()
    assert (result.returncode, result.stdout) == (1, "")
    assert "needs Python 3.999 or later" in line
    assert not (tmp_path / ".venv").exists()
