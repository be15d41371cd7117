"""An export is written whole, and replaces only an earlier export of the same thing."""

import sqlite3
import tarfile
from contextlib import closing
from pathlib import Path

import pytest

from captcha_server.studies.export import FILES
from tests.support.pictures import write_files

pytestmark = pytest.mark.sqlite


@pytest.fixture
def out(tmp_path):
    """A folder to export to, from an install that has a pool and a study."""
    with tarfile.open(Path(__file__).parents[1] / "releases/f007b43/files.tar.xz") as archive:
        archive.extractall(tmp_path)
    return tmp_path / "out"


def files_in(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("command", "name"),
    [
        ("export", "challenges.jsonl"),
        ("study export 1", "design.json"),
        ("study export 1", "trials.csv"),
        ("study export --payments 1", "payments.csv"),
    ],
)
def test_an_export_replaces_no_file_of_the_operators(out, cli, command, name):
    write_files(out, {name: b"mine"})
    assert "Choose another folder" in cli(*command.split(), out, fails=True).stderr
    assert files_in(out) == {Path(name): b"mine"}


def test_challenges_can_be_exported_again(out, cli):
    for count in (3, 5):
        cli("export", out, "--challenges", count)
        assert len((out / "challenges.jsonl").read_text().splitlines()) == count


def test_a_study_replaces_its_own_export_and_no_other_studys(out, cli, data_dir):
    cli("study", "export", 1, out)
    first = files_in(out)
    cli("study", "create", out / "design.json")
    assert "Choose another folder" in cli("study", "export", 2, out, fails=True).stderr
    assert files_in(out) == first
    with closing(sqlite3.connect(data_dir / "captcha.db", autocommit=True)) as connection:
        connection.execute("UPDATE responses SET time_ms = 4321")
    cli("study", "export", 1, out)
    assert b"4321" in (out / "trials.csv").read_bytes()


def test_an_export_that_fails_half_way_changes_nothing(out, cli, monkeypatch):
    def fill_the_disk(*_):
        yield b"half"
        raise OSError("No space left on device")

    cli("study", "export", 1, out)
    before = files_in(out)
    monkeypatch.setitem(FILES, "codebook.csv", fill_the_disk)
    for folder in (out, out / "new"):
        assert "No space" in cli("study", "export", 1, folder, fails=True).stderr
    assert files_in(out) == before
    assert not (out / "new").exists()
