import pytest
from PIL import ImageEnhance
from sqlalchemy import select

from captcha_server.corpus import editing
from captcha_server.corpus.categories import count_sources, in_corpus
from captcha_server.corpus.importing import import_corpus
from captcha_server.corpus.labelling import import_labels
from captcha_server.corpus.readiness import shortage
from captcha_server.corpus.reading import UNSORTED
from captcha_server.db.schema import Corpus, source_pictures, sources, tiles
from tests.support.pictures import encoded, picture, write_files
from tests.support.pools import add_files, add_pictures, rows, stock_without_noise
from tests.support.studies import open_study, set_pictures_aside

ORIGINAL = {"ant/original.png": encoded(picture(1))}
COPY = encoded(ImageEnhance.Brightness(picture(1).resize((320, 240))).enhance(1.1), "JPEG", quality=50)
IS_ORIGINAL, IS_COPY = sources.c.name == "original.png", sources.c.name == "copy.jpg"


@pytest.fixture
def corpus(each_database, engine):
    """There are more bees than ants, so that every ant finds a partner."""
    add_pictures(engine, {"ant": 6, "bee": 9})
    add_files(engine, ORIGINAL)


def assert_only_the_copy_cannot_serve(engine):
    stock_without_noise(engine)
    tiled = select(sources.c.name).join(tiles).distinct()
    assert not rows(engine, tiled.where(IS_COPY))
    assert len(rows(engine, tiled)) >= 6
    assert rows(engine, select(sources.c.decoy_id).where(IS_COPY)) == [(None,)]
    with engine.connect() as connection:
        assert "near-duplicates of study pictures never serve (1 here)" in shortage(connection)


def test_a_near_duplicate_leaves_service_with_its_study_picture(corpus, engine):
    add_files(engine, {"ant/copy.jpg": COPY})
    stock_without_noise(engine)
    assert rows(engine, select(tiles).join(sources).where(IS_COPY))
    editing.set_aside_for_studies(engine, IS_ORIGINAL)
    assert not rows(engine, select(tiles).join(sources).where(IS_COPY))
    assert_only_the_copy_cannot_serve(engine)


@pytest.mark.parametrize("deleted", [False, True])
@pytest.mark.parametrize("loose", [False, True])
def test_a_near_duplicate_that_comes_later_never_serves(corpus, engine, tmp_path, deleted, loose):
    editing.set_aside_for_studies(engine, IS_ORIGINAL)
    if deleted:
        editing.remove_where(engine, IS_ORIGINAL)
    import_corpus(engine, write_files(tmp_path / "new", {"copy.jpg": COPY}), UNSORTED if loose else "ant")
    import_labels(engine, b"copy.jpg,ant")
    assert_only_the_copy_cannot_serve(engine)


def test_a_deleted_study_picture_comes_back_only_to_the_study_set(corpus, engine, operator, tmp_path):
    editing.set_aside_for_studies(engine, IS_ORIGINAL)
    assert editing.remove_where(engine, IS_ORIGINAL) == 1
    assert (len(rows(engine, select(source_pictures))), rows(engine, select(sources).where(IS_ORIGINAL))) == (
        15,
        [],
    )
    [(record,)] = rows(engine, select(sources.c.category_id).where(~in_corpus(Corpus.OWN)))
    operator.get(f"corpus/{record}", 404)
    for category in (UNSORTED, "ant"):
        report = import_corpus(engine, write_files(tmp_path / "again", ORIGINAL), category)
        assert (report.added, report.skipped) == (0, [("ant/original.png", "set aside for studies")])
    with engine.connect() as connection:
        assert count_sources(connection, Corpus.OWN) == {"ant": 6, "bee": 9}
        assert count_sources(connection, Corpus.STUDY) == {"ant": 1}


def test_stimuli_keep_their_pictures_out_of_service_when_nothing_else_remains(engine, settings):
    set_pictures_aside(engine, {"ant": 6, "bee": 6})
    study = open_study(engine, settings, trials=1, practice=1, checks=1)
    shown = [key for item in study.plan.items for key in item.sources]
    digests = select(sources.c.pixel_digest).where(sources.c.id.in_(shown))
    is_shown = sources.c.pixel_digest.in_([digest for (digest,) in rows(engine, digests)])
    with engine.begin() as connection:
        connection.execute(sources.delete())
    assert add_pictures(engine, {"ant": 6, "bee": 6}).added == 12
    assert rows(engine, select(sources.c.decoy_id).where(is_shown)) == [(None,)] * len(shown)
