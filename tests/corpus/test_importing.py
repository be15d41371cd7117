import io
import json
import os
import shutil
import sys
import tarfile
import unicodedata
import zipfile

import pytest
from click.testing import CliRunner

from captcha_server.cli import main
from captcha_server.corpus.entries import MAX_FILE_BYTES, open_entries
from captcha_server.errors import UnusableError
from tests.corpus.archives import write_legacy_zip
from tests.support.pictures import corpus_files, encoded, picture, write_files

COUNTS = {"dog": 2, "crème brûlée": 1, "猫": 1}
FILES = corpus_files(COUNTS)
JUNK = dict.fromkeys([".DS_Store", "dog/Thumbs.db", "dog/._0.png", "__MACOSX/dog/._0.png"], b"junk")


def pack(tmp_path, kind, files):
    folder = write_files(tmp_path / "My Pictures", files)
    return folder if kind == "folder" else shutil.make_archive(str(tmp_path / "packed"), kind, folder)


def listed(cli):
    return json.loads(cli("corpus", "list", "--json").stdout)


@pytest.mark.parametrize("kind", ["folder", "zip", "tar", "gztar", "xztar"])
@pytest.mark.parametrize("top", ["", "export/", "a/b c/"])
def test_every_packaging_gives_the_same_corpus(cli, tmp_path, kind, top):
    files = {top + name: data for name, data in (FILES | JUNK).items()} | JUNK
    assert cli("corpus", "add", pack(tmp_path, kind, files)).stderr == ""
    assert listed(cli) == COUNTS


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["dog/a.PNG", "Dog/b.Jpeg", " DOG /no extension"], {"dog": 3}),
        (["café/a.png", unicodedata.normalize("NFD", "CAFÉ/b.png")], {"café": 2}),
        (["dog/a.png", "dog/2024/puppies/b.png", "cat/indoor/c.png"], {"dog": 2, "cat": 1}),
        (["set/train/dog/a.png", "set/train/cat/b.png", "set/val/dog/c.png"], {"dog": 2, "cat": 1}),
        (["train/a.png", "train/b.png", "bus/c.png"], {"train": 2, "bus": 1}),
        (["top/cover.png", "top/dog/a.png", "top/cat/b.png"], {"dog": 1, "cat": 1}),
        (["top\\dog\\a.png", "top\\cat\\b.png"], {"dog": 1, "cat": 1}),
    ],
)
def test_the_category_is_the_folder_that_people_mean(cli, tmp_path, names, expected):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        for seed, name in enumerate(names):
            archive.writestr(name, encoded(picture(seed)))
    cli("corpus", "add", tmp_path / "a.zip")
    assert listed(cli) == expected


# The second byte of ソ in Shift-JIS is a backslash, and 猫 in GBK is also è in UTF-8.
LEGACY = [("cp932", "ソファ", "猫"), ("cp866", "кот", "ёж"), ("cp850", "Käfer", "Fuß"), ("gbk", "猫", "狗")]


@pytest.mark.parametrize(("encoding", "a", "b"), LEGACY)
def test_zip_names_of_unknown_encoding_are_asked_about(cli, data_dir, tmp_path, encoding, a, b):
    archive = write_legacy_zip(tmp_path / "a.zip", [f"{a}/1.png", f"{b}\\2.png"], encoding)
    [line] = cli("corpus", "add", archive, fails=True).stderr.splitlines()
    assert ("--encoding" in line, f"{encoding} for {a} (" in line, data_dir.exists()) == (True, True, False)
    assert "no encoding 'x'" in cli("corpus", "add", archive, "--encoding", "x", fails=True).stderr
    cli("corpus", "add", archive, "--encoding", encoding)
    assert listed(cli) == {a: 1, b: 1}


@pytest.mark.parametrize(("encoding", "a", "b"), [*LEGACY, ("utf-8", "café", "猫")])
def test_zip_names_that_are_stated_in_unicode_are_taken(tmp_path, encoding, a, b):
    names = [f"{a}/1.png", f"{b}/2.png"]
    with open_entries(write_legacy_zip(tmp_path / "a.zip", names, encoding, encoding != "utf-8")) as entries:
        assert [str(entry.path) for entry in entries if entry.read()] == names


@pytest.mark.parametrize("kind", ["folder", "tar"])
def test_folder_names_that_are_not_utf8(cli, tmp_path, kind):
    files = {
        os.fsdecode("кот".encode("cp1251")) + "/1.png": FILES["dog/0.png"],
        "ёж/2.png": FILES["dog/1.png"],
    }
    packed = pack(tmp_path, kind, files)
    assert "cp1251 for кот" in cli("corpus", "add", packed, fails=True).stderr
    cli("corpus", "add", packed, "--encoding", "cp1251")
    assert listed(cli) == {"кот": 1, "ёж": 1}


def test_a_large_import_shows_its_categories_first_and_only_a_terminal_is_asked(cli, tmp_path, monkeypatch):
    commands = sys.modules["captcha_server.cli.corpus"]
    monkeypatch.setattr(commands, "LARGE_IMPORT", 4)
    monkeypatch.setattr(commands, "_PICTURES_WORTH_A_QUESTION", 4)
    files = {f"train/{name}": data for name, data in FILES.items()} | {
        f"test/{n}.png": b"" for n in range(11)
    }
    folder = pack(tmp_path, "folder", files)
    assert "      2  dog\n" in cli("corpus", "add", folder, "--dry-run").stdout
    with monkeypatch.context() as terminal:
        terminal.setattr(commands, "_may_ask", lambda yes: not yes)
        assert "Import them?" in CliRunner().invoke(main, ["corpus", "add", str(folder)], input="n\n").output
    assert listed(cli) == {}
    result = cli("corpus", "add", folder)
    assert result.stdout.startswith("Found 4 pictures")
    assert result.stderr == "Skipped 11 files in test, such as 0.png: not inside a category folder\n"
    assert listed(cli) == COUNTS


def test_numbered_categories_are_pointed_out_and_can_be_renamed(cli, tmp_path):
    folder = pack(tmp_path, "folder", corpus_files({"n01440764": 1, "dog": 1}))
    assert "such as n01440764" in cli("corpus", "add", folder).stdout
    cli("corpus", "rename", "n01440764", "fish")
    assert "such as" not in cli("corpus", "list").stdout
    assert listed(cli) == {"dog": 1, "fish": 1}


def test_an_uploaded_archive_is_kept_only_while_a_question_is_open(data_dir, operator, tmp_path, cli):
    archive = write_legacy_zip(tmp_path / "a.zip", ["кот/1.png", "ёж/2.png"], "cp866")
    first, second = (operator.post("corpus/archive", 200, file=archive.open("rb")).json for _ in range(2))
    assert ["cp866", "кот (Cyrillic)"] in first["question"]["choices"]
    operator.post("corpus/archive", 200, kept=second["kept"], cancelled="")
    for gone in (second["kept"], "../captcha.db"):
        operator.post("corpus/archive", 410, kept=gone, encoding="cp866")
    assert listed(cli) == {}
    assert operator.post("corpus/archive", 200, kept=first["kept"], encoding="cp866").json["added"] == 2
    assert (listed(cli), list((data_dir / "uploads").iterdir())) == ({"кот": 1, "ёж": 1}, [])


def test_importing_twice_adds_nothing_and_a_second_label_is_refused(cli, tmp_path, each_database):
    cli("corpus", "add", pack(tmp_path, "folder", FILES))
    assert "Added 0, already present 4" in cli("corpus", "add", pack(tmp_path, "zip", FILES)).stdout
    again = {"Dog/copy.bmp": encoded(picture([0, *b"dog"]), "BMP"), "wolf/a.png": FILES["dog/1.png"]}
    result = cli("corpus", "add", write_files(tmp_path / "again", again))
    assert "wolf/a.png: already in the category dog" in result.stderr
    assert listed(cli) == COUNTS


def test_bad_archive_entries_are_named_and_the_rest_imported(cli, tmp_path):
    stray = encoded(picture(99))
    bad = {"../up.png": stray, "/abs/x.png": stray, "dog/../../x.png": stray, "dog/cut.png": stray[:500]}
    bad |= {"dog/huge.png": bytes(MAX_FILE_BYTES + 1), "notes.txt": b"hello", "a\x1b[2J/x.png": stray}
    with tarfile.open(tmp_path / "a.tgz", "w:gz", compresslevel=1) as archive:
        link = tarfile.TarInfo("dog/link.png")
        link.type, link.linkname = tarfile.SYMTYPE, "../../elsewhere.png"
        archive.addfile(link)
        for name, data in (bad | FILES).items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    result = cli("corpus", "add", tmp_path / "a.tgz")
    for name in [*bad, "dog/link.png"]:
        assert f"Skipped {ascii(name)[1:-1]}: " in result.stderr
    assert listed(cli) == COUNTS


def test_links_out_of_a_folder_and_pipes_are_skipped(cli, tmp_path):
    folder = pack(tmp_path, "folder", FILES)
    outside = write_files(tmp_path / "outside", {"x.png": encoded(picture(99))})
    (folder / "dog/link.png").symlink_to(outside / "x.png")
    (folder / "linked").symlink_to(outside)
    (folder / "dog/loop.png").symlink_to(folder / "dog/loop.png")
    os.mkfifo(folder / "dog/pipe.png")
    assert cli("corpus", "add", folder).stderr.count("Skipped") == 4
    assert listed(cli) == COUNTS


def test_a_truncated_tar_gives_up_what_it_has(cli, tmp_path):
    pack(tmp_path, "gztar", corpus_files({"dog": 10, "cat": 10}))
    archive = tmp_path / "packed.tar.gz"
    archive.write_bytes(archive.read_bytes()[: archive.stat().st_size * 3 // 4])
    assert "the rest of the archive: damaged" in cli("corpus", "add", archive).stderr
    assert 10 < sum(listed(cli).values()) < 20


def test_a_damaged_tar_header_loses_only_its_own_entry(cli, tmp_path):
    archive = tmp_path / "packed.tar"
    with tarfile.open(archive, "w", format=tarfile.GNU_FORMAT) as packing:
        packing.add(pack(tmp_path, "folder", corpus_files({"dog": 5})) / "dog", "dog")
    archive.write_bytes(archive.read_bytes().replace(b"dog/1.png", b"dog/?.png"))
    cli("corpus", "add", archive)
    assert listed(cli) == {"dog": 4}


def test_loose_pictures_need_a_category(cli, tmp_path):
    folder = pack(tmp_path, "folder", FILES) / "dog"
    assert "--category" in cli("corpus", "add", folder, fails=True).stderr
    cli("corpus", "add", folder, "--category", "hound")
    assert listed(cli) == {"hound": 2}


@pytest.mark.parametrize(
    ("name", "cause"),
    [("absent", "no folder or archive"), ("a.zip", "not a folder"), ("empty", "no picture")],
)
def test_a_path_with_nothing_to_import_fails_in_one_line(cli, tmp_path, name, cause):
    (tmp_path / "a.zip").write_text("not a zip")
    (tmp_path / "empty").mkdir()
    [line] = cli("corpus", "add", tmp_path / name, fails=True).stderr.splitlines()
    assert cause in line


@pytest.mark.parametrize(
    ("counts", "lack"),
    [({"dog": 9}, "a second category is missing"), ({"dog": 9, "cat": 4}, "cat needs 2 more")],
)
def test_a_small_corpus_says_what_is_missing(cli, tmp_path, counts, lack):
    assert lack in cli("corpus", "add", pack(tmp_path, "folder", corpus_files(counts))).stdout
    [line] = cli("generate", "--count", 12, fails=True).stderr.splitlines()
    assert lack in line


def test_removing_pictures_and_categories(cli, tmp_path, each_database):
    cli("corpus", "add", pack(tmp_path, "folder", FILES))
    assert "no picture '7.png'" in cli("corpus", "remove", "dog", "0.png", "7.png", fails=True).stderr
    cli("corpus", "remove", "DOG", "0.png")
    assert cli("corpus", "list", "dog").stdout == "1.png\n"
    cli("corpus", "remove", "猫")
    assert listed(cli) == {"dog": 1, "crème brûlée": 1}
    assert "no category" in cli("corpus", "remove", "猫", fails=True).stderr


def test_a_file_that_grew_after_it_was_listed_is_read_whole_up_to_the_limit(tmp_path):
    (file := tmp_path / "a.png").write_bytes(b"short")
    with open_entries(tmp_path) as [entry]:
        file.write_bytes(b"much longer now")
        assert entry.read() == b"much longer now"
        file.write_bytes(bytes(MAX_FILE_BYTES + 1))
        with pytest.raises(UnusableError, match="larger than"):
            entry.read()


def test_only_an_import_creates_an_install(cli, data_dir, tmp_path):
    (labels := tmp_path / "labels.csv").write_text("a.png,dog")
    assert listed(cli) == {}
    for arguments in (
        ["review"],
        ["confirm"],
        ["remove", "dog"],
        ["restore", "dog"],
        ["translate", "dog"],
        ["label", labels],
        ["suggest", "--categories", "a,b"],
    ):
        assert "no install" in cli("corpus", *arguments, fails=True).stderr
    cli("corpus", "add", tmp_path / "mistyped", fails=True)
    assert not list(data_dir.glob("*"))
