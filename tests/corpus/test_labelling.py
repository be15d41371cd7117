import io
import re
import tracemalloc

import pytest
from sqlalchemy import select

from captcha_server.corpus.ambiguity import AmbiguousError, decode_text
from captcha_server.corpus.importing import import_corpus
from captcha_server.corpus.labelling import import_labels
from captcha_server.corpus.reading import UNSORTED
from captcha_server.db.schema import categories, sources
from tests.support.pictures import encoded, picture, write_files
from tests.support.pools import add_files, rows

OLD, NEW, OTHER, THIRD = (encoded(picture(seed)) for seed in range(4))
DAMAGED = NEW[:300]


def categories_in_order(engine):
    """Each picture's category in the order of import, or "" for an unsorted one."""
    query = select(categories.c.name).join(sources, sources.c.category_id == categories.c.id)
    return [name for (name,) in rows(engine, query.order_by(sources.c.id))]


@pytest.fixture(params=["with PATH", "without PATH", "dashboard"])
def label(request, cli, engine, tmp_path):
    """Import loose files and apply labels to them, in each way that an operator can."""

    def run(files, text):
        (labels := tmp_path / "labels.csv").write_text(text)
        folder = write_files(tmp_path / "new", files)
        if request.param == "with PATH":
            cli("corpus", "label", labels, folder)
        elif request.param == "without PATH":
            import_corpus(engine, folder, UNSORTED)
            cli("corpus", "label", labels)
        else:
            operator = request.getfixturevalue("operator")
            sent = [(io.BytesIO(data), name) for name, data in files.items()]
            operator.post("corpus/pictures", 200, file=sent, category=[""] * len(sent))
            operator.post("corpus/labels", labels=(io.BytesIO(text.encode()), "labels.csv"))

    return run


@pytest.mark.parametrize("old_category", ["dog", ""])
@pytest.mark.parametrize("namesake", [DAMAGED, OTHER], ids=["skipped", "present under another name"])
def test_an_older_picture_never_gets_the_label_of_a_new_file(label, engine, tmp_path, old_category, namesake):
    import_corpus(engine, write_files(tmp_path / "old", {"IMG_1.jpg": OLD}), old_category or UNSORTED)
    add_files(engine, {"cat/other.png": OTHER})
    label({"IMG_1.jpg": namesake, "IMG_2.jpg": NEW}, "IMG_1.jpg,cat\nIMG_2.jpg,boat\n")
    assert categories_in_order(engine) == [old_category, "cat", "boat"]


@pytest.mark.parametrize(
    ("files", "expected"), [({}, ["dog", "boat"]), ({"img_1.JPG": OTHER}, ["dog", "boat", "cat"])]
)
def test_a_name_alone_moves_no_picture_out_of_its_category(label, engine, files, expected):
    add_files(engine, {"dog/IMG_1.jpg": OLD})
    label({"IMG_0.jpg": NEW} | files, "IMG_1.jpg,cat\nIMG_0.jpg,boat\n")
    assert categories_in_order(engine) == expected


@pytest.mark.parametrize(("second", "expected"), [(DAMAGED, [""]), (OTHER, ["", ""])], ids=["bad", "good"])
def test_a_name_that_two_new_files_share_labels_neither(label, engine, second, expected):
    label({"a/IMG_1.jpg": NEW, "b/IMG_1.jpg": second}, "IMG_1.jpg,cat\n")
    assert categories_in_order(engine) == expected


NAMINGS = {
    "no extension": "id,breed\nIMG 1 (2),ant\n7,bee",
    "row numbers": ",id,label\n7,IMG 1 (2),ant\n8,7,bee",
    "Label Studio": (
        "annotation_id,annotator,choice,id,image\n"
        "7,1,ant,7,/data/upload/1/0492ca76-IMG_1_2.jpg\n8,1,bee,8,/data/upload/1/12345678-7.jpg"
    ),
    "early Label Studio": "image,choice\n/data/upload/IMG_1_2_mLPkNFG.jpg,ant\n/data/upload/7.jpg,bee",
    "addresses": "image,choice\n/data/local-files/?d=1%2FIMG%201%20(2).jpg,ant\nhttps://a.test/1/7.jpg?s=a/b,bee",
    "a column a category": "filename, ant, bee\nabsent.jpg, 1, 0\nIMG 1 (2).jpg, 1, 0\n7.jpg, 0, 1",
}


@pytest.mark.parametrize("naming", NAMINGS)
def test_labels_name_pictures_in_many_ways(engine, tmp_path, naming):
    files = {"1/7.jpg": NEW, "1/7.xml": b"<a/>", "1/IMG 1 (2).jpg": OTHER}
    import_corpus(engine, write_files(tmp_path / "new", files), UNSORTED)
    import_labels(engine, NAMINGS[naming].encode())
    assert rows(engine, select(sources.c.name).order_by(sources.c.id)) == [("7.jpg",), ("IMG 1 (2).jpg",)]
    assert categories_in_order(engine) == ["bee", "ant"]


def test_folders_tell_pictures_of_one_name_apart(label, engine):
    files = {"a/x/1.jpg": NEW, "b/x/1.jpg": OTHER, "c/2.jpg": THIRD, "d/2.jpg": DAMAGED, "e/3.jpg": OLD}
    label(files, "C:\\me\\a\\x\\1.jpg,ant\nb/x/1,bee\nx/1.jpg,no\nc/2.jpg,cat\nd/2.jpg,no\nc/3.jpg,no")
    assert categories_in_order(engine) == ["ant", "bee", "cat", ""]


@pytest.mark.parametrize(
    "text",
    [
        'image,choice\n1.jpg,"{""choices"": [""ant"", ""bee""]}"',
        "filename,ant,bee\n1.jpg,1,1",
        "file,label\n20240101-1.jpg,ant\n1.jpg,",
    ],
)
def test_a_picture_with_two_labels_or_none_stays_unsorted(engine, tmp_path, text):
    import_corpus(engine, write_files(tmp_path / "new", {"1.jpg": NEW, "2.jpg": OLD}), UNSORTED)
    last = {"image": "2.jpg,cat", "filen": "2.jpg,0,1", "file,": "2.jpg,cat"}[text[:5]]
    assert import_labels(engine, f"{text}\n{last}".encode()).labelled == 1
    assert categories_in_order(engine)[0] == ""


@pytest.mark.parametrize(
    ("text", "encoding", "option", "value", "expected"),
    [
        ("1.jpg,猫", "cp932", "--encoding", "cp932", "猫"),
        ("1.jpg,кот", "cp1251", "--encoding", "cp1251", "кот"),
        ("file,split,kind\n1.jpg,train,cat", "ascii", "--column", "3", "cat"),
    ],
)
def test_an_unclear_label_file_imports_nothing_until_it_is_explained(
    cli, engine, tmp_path, text, encoding, option, value, expected
):
    (labels := tmp_path / "labels.csv").write_text(text, encoding)
    command = ("corpus", "label", labels, write_files(tmp_path / "new", {"1.jpg": NEW}))
    [line] = cli(*command, fails=True).stderr.splitlines()
    assert re.search(f"{option}: .*{value} for [^;]*{expected}", line)
    assert categories_in_order(engine) == []
    cli(*command, option, value)
    assert categories_in_order(engine) == [expected]


def test_only_western_text_is_taken_for_windows_1252():
    for word in ("Käfer", "größe", "crème brûlée", "maçã", "é", "dog\u2019s bowl \u2013 5 €", "ÉLÉPHANT"):
        assert decode_text(f"a.jpg,{word}\n".encode("cp1252")) == f"a.jpg,{word}\n"
    others = {
        "cp932": "猫 犬 象 鳥 魚 車 花 ねこ ネコ",
        "cp1251": "кот ёж як",
        "gbk": "马 狗",
        "cp1250": "żaba słoń",
    }
    for encoding, words in others.items():
        for word in words.split():
            with pytest.raises(AmbiguousError):
                decode_text(f"a.jpg,{word}\n".encode(encoding))


def test_a_file_too_large_to_upload_keeps_its_label_from_an_older_picture(each_database, engine, operator):
    operator.post("corpus/pictures", 200, file=[(io.BytesIO(OLD), "IMG_1.jpg")], category=[""])
    reply = operator.post("corpus/pictures", 200, too_large=["IMG_1.jpg"])
    assert reply.json["skipped"] == [["IMG_1.jpg", "larger than 64 MB"]]
    operator.post("corpus/labels", labels=(io.BytesIO(b"IMG_1.jpg,cat"), "labels.csv"))
    assert categories_in_order(engine) == [""]


def test_with_its_files_a_label_finds_its_picture_by_content_and_folder(cli, engine, tmp_path):
    add_files(engine, {"dog/renamed.jpg": OLD})
    import_corpus(engine, write_files(tmp_path / "old", {"absent.jpg": THIRD}), UNSORTED)
    folder = write_files(tmp_path / "new", {"1.jpg": OLD, "a/2.jpg": NEW, "b/2.jpg": OTHER})
    (labels := tmp_path / "labels.csv").write_text(
        "C:\\x\\1.jpg,wolf\na/2.jpg,ant\nb/2.jpg,bee\nabsent.jpg,cat"
    )
    result = cli("corpus", "label", labels, folder)
    assert categories_in_order(engine) == ["wolf", "", "ant", "bee"]
    assert result.stderr == "Skipped 'absent.jpg': no files of this import have this name\n"


def test_one_picture_under_two_names_cannot_get_two_categories(cli, engine, tmp_path):
    (labels := tmp_path / "labels.csv").write_text("1.jpg,ant\n2.jpg,bee")
    result = cli("corpus", "label", labels, write_files(tmp_path / "new", {"1.jpg": NEW, "2.jpg": NEW}))
    assert ("different categories" in result.stderr, categories_in_order(engine)) == (True, [""])


def test_remove_and_restore_refuse_a_name_that_two_pictures_share(cli, engine):
    add_files(engine, {"dog/2023/IMG_1.jpg": OLD, "dog/2024/IMG_1.jpg": NEW, "cat/1.jpg": OTHER})
    with engine.begin() as connection:
        connection.execute(sources.update().values(set_aside_at=1))
    for command in ("remove", "restore"):
        assert "2 pictures named" in cli("corpus", command, "dog", "IMG_1.jpg", fails=True).stderr
    assert rows(engine, select(sources.c.set_aside_at)) == [(1,)] * 3
    with engine.begin() as connection:
        connection.execute(sources.update().where(sources.c.id == 2).values(set_aside_at=None))
    assert cli("corpus", "restore", "dog", "IMG_1.jpg").stdout == "Restored 1.\n"


@pytest.mark.parametrize(
    ("rest", "skipped"),
    [("x,y\n" * 30_000, 30_000), ("\n" * 120_000, 0), ("a.png,ant" + ",x" * 70_000, 0)],
    ids=["skipped rows", "empty rows", "columns"],
)
def test_a_label_file_takes_memory_in_proportion_to_its_size(engine, tmp_path, rest, skipped):
    import_corpus(engine, write_files(tmp_path / "old", {"a.png": OLD}), UNSORTED)
    start = "file,category\na.png,ant\n"
    import_labels(engine, start.encode())  # Libraries load on first use.
    data = (start + rest).encode()
    tracemalloc.start()
    try:
        report = import_labels(engine, data)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert (report.labelled, report.skipped_count) == (1, skipped)
    assert peak < 40 * len(data)  # At this rate the largest file takes 670 MB.
