from collections import Counter

import pytest
import skimage.data
from PIL import Image, ImageEnhance
from sqlalchemy import select

from captcha_server.corpus import editing
from captcha_server.corpus.browsing import near_duplicates
from captcha_server.corpus.categories import count_sources, in_corpus
from captcha_server.corpus.importing import import_corpus
from captcha_server.corpus.labelling import import_labels
from captcha_server.corpus.reading import UNSORTED
from captcha_server.db.schema import Corpus, categories, sources, tiles
from captcha_server.errors import CaptchaError
from captcha_server.pool.serving import serving
from tests.support.pictures import encoded, picture, write_files
from tests.support.pools import add_files, add_pictures, rows, stock_without_noise


@pytest.fixture
def pool(each_database, engine):
    add_pictures(engine, dict.fromkeys(["ant", "bee", "cat", "dog"], 12))
    stock_without_noise(engine)


def directions(engine):
    with engine.connect() as connection:
        return Counter((source.category, source.decoy) for source in serving(connection, Corpus.OWN)[1])


def counts(engine, corpus=Corpus.OWN):
    with engine.connect() as connection:
        return count_sources(connection, corpus)


def show_all(engine):
    with engine.begin() as connection:
        connection.execute(sources.update().values(showings=1))


def test_a_relabelled_source_loses_its_tiles_and_keeps_its_two_questions(pool, engine):
    show_all(engine)
    [(category, decoy, name)] = rows(
        engine,
        select(sources.c.category_id, sources.c.decoy_id, categories.c.name)
        .join(categories, categories.c.id == sources.c.decoy_id)
        .where(sources.c.id == 1),
    )
    with editing.editing(engine) as connection:
        assert editing.relabel(connection, sources.c.id == 1, name.upper()) == 1
    assert rows(engine, select(sources.c["category_id", "decoy_id"]).where(sources.c.id == 1)) == [
        (decoy, category)
    ]
    assert not rows(engine, select(tiles).where(tiles.c.source_id == 1))


def test_a_merge_leaves_no_source_with_its_own_category_as_decoy(pool, engine):
    show_all(engine)
    a, b = next(iter(directions(engine)))
    editing.merge_category(engine, a, b)
    assert sorted(counts(engine).values()) == [12, 12, 24]
    assert not rows(engine, select(sources).where(sources.c.decoy_id.in_([sources.c.category_id, a])))
    assert all(category != decoy for category, decoy in directions(engine))


@pytest.mark.parametrize("shown", [False, True])
def test_look_alikes_leave_service_and_are_never_paired_again(pool, engine, shown):
    if shown:
        show_all(engine)
    a, b = directions(engine).most_common(1)[0][0]
    editing.mark_look_alikes(engine, a, [b, a, 99])
    assert not {(a, b), (b, a)} & set(directions(engine))
    before = rows(engine, select(sources.c.id).where(sources.c.category_id == a, sources.c.decoy_id == b))
    assert bool(before) == shown
    add_pictures(engine, dict.fromkeys(["ant", "bee", "cat", "dog"], 12), first=12)
    assert (
        rows(engine, select(sources.c.id).where(sources.c.category_id == a, sources.c.decoy_id == b))
        == before
    )


def test_study_pictures_leave_service_for_good(pool, engine):
    assert editing.set_aside_for_studies(engine, sources.c.id % 2 == 0) == 24
    assert counts(engine) == counts(engine, Corpus.STUDY) == dict.fromkeys(["ant", "bee", "cat", "dog"], 6)
    assert not rows(engine, select(tiles).join(sources).where(in_corpus(Corpus.STUDY)))
    with editing.editing(engine) as connection:
        assert editing.relabel(connection, in_corpus(Corpus.STUDY), "ant") == 0
    report = add_pictures(engine, {"ant": 12})
    assert (report.added, {reason for _, reason in report.skipped}) == (0, {"set aside for studies"})


def test_a_resized_and_brightened_copy_is_a_near_duplicate(engine):
    add_pictures(engine, {"ant": 20})
    add_files(engine, {"bee/first.png": encoded(picture(1))})
    copy = ImageEnhance.Brightness(picture(1).resize((320, 240))).enhance(1.1)
    add_files(engine, {"cat/copy.jpg": encoded(copy, "JPEG", quality=50)})
    assert [(row.name, row.twin_name) for row in rows(engine, near_duplicates())] == [
        ("copy.jpg", "first.png")
    ]


@pytest.fixture
def unsorted(engine, tmp_path):
    files = {name: encoded(picture(seed)) for seed, name in enumerate(["a.png", "b, 2.png", "é.png"])}
    import_corpus(engine, write_files(tmp_path / "loose", files), UNSORTED)


@pytest.mark.parametrize(
    "data",
    [
        'file,category\na.png,Käfer\n"b, 2.png",bee\né.png,bee\n'.encode(),
        'a.png,Käfer\n"b, 2.png",bee\né.png,bee'.encode(),
        "My labels\r\n;\r\nFile;Label\r\nA.PNG; Käfer \r\n;\r\nb, 2.png;bee\r\né.png;Bee\r\n".encode(
            "cp1252"
        ),
        "sep=\t\nnote\tCategory\tpath\nx\tKäfer\tC:\\p\\a.png\n\tbee\tb, 2.png\n\tbee\te\u0301.png\n".encode(
            "utf-16"
        ),
        '\ufefffile,category,\ra.png,Käfer,\r"b, 2.png",bee,\ré.png,bee,\r'.encode(),
    ],
    ids=["clean", "bare", "excel", "tabs", "mac"],
)
def test_labels_as_people_save_them(unsorted, engine, data):
    report = import_labels(engine, data)
    assert (report.labelled, report.skipped, counts(engine)) == (3, [], {"bee": 2, "Käfer": 1})


def test_labels_that_cannot_be_used_are_named(unsorted, engine):
    report = import_labels(engine, 'x.png,ant\na.png,ant\na.png,bee\né.png,\n"b, 2.png",cat'.encode())
    assert [name for name, _ in report.skipped] == ["x.png", "a.png", "é.png"]
    assert counts(engine) == {"cat": 1}
    for data, cause in ((b"a.png,ant,big", "which column"), (b"x.png,ant", "No row"), (b"PK\3\4", "not CSV")):
        with pytest.raises(CaptchaError, match=cause):
            import_labels(engine, data)


def test_suggestions_wait_to_be_confirmed_and_may_be_none_of_these(cli, engine, operator, tmp_path):
    shown = {name: getattr(skimage.data, name)() for name in ("cat", "coffee", "astronaut", "brick")}
    files = {f"{name}.png": encoded(Image.fromarray(pixels)) for name, pixels in shown.items()}
    folder = write_files(tmp_path / "loose", files)
    suggested = cli("corpus", "suggest", folder, "--categories", "cat, cup of coffee,pizza").stdout
    assert ("cat/cat.png" in suggested, suggested.count("(none of these)")) == (True, 2)
    assert (counts(engine), operator.get("corpus/unsorted").count("Model-labelled")) == ({}, 2)
    operator.post("corpus/unsorted", action="confirm", picture=[1, 3])
    assert counts(engine) == {"cat": 1}
    assert "Confirmed 0." in cli("corpus", "confirm", "--least", 1).stdout
    assert "sure of 1 picture" in operator.get("corpus/unsorted")
    operator.post("corpus/unsorted", action="confirm-confident")
    assert "Confirmed 0." in cli("corpus", "confirm", "--least", 0).stdout
    assert (counts(engine), counts(engine, Corpus.UNSORTED)) == ({"cat": 1, "cup of coffee": 1}, {"": 2})
