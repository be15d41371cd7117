import pytest
from playwright.sync_api import expect

from captcha_server.challenges.sites import add_site
from captcha_server.corpus.categories import count_sources
from captcha_server.db.schema import Corpus
from tests.browser.hosts import axe_findings
from tests.corpus.archives import write_legacy_zip
from tests.support.operators import PASSWORD, add_operator
from tests.support.pictures import corpus_files, write_files
from tests.support.pools import stock_without_noise
from tests.support.servers import serving


@pytest.fixture
def corpus_page(page, engine):
    """The Corpus page of an empty install, on a phone and on the server that production uses."""
    add_operator(engine)
    page.set_viewport_size({"width": 360, "height": 740})
    with serving("--no-generator", "--workers", "1") as server:
        page.goto(server.dashboard)
        page.get_by_label("Name").fill("ada")
        page.get_by_label("Password").fill(PASSWORD)
        press(page, "Sign in")
        press(page, "Corpus", "link")
        yield page


def press(page, name, role="button"):
    page.get_by_role(role, name=name, exact=True).click()


def sees(page, text):
    expect(page.locator("main")).to_contain_text(text)
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def counts(engine):
    with engine.connect() as connection:
        return count_sources(connection, Corpus.OWN)


def test_a_data_set_is_shown_imported_labelled_and_edited(corpus_page, engine, tmp_path):
    page, files = corpus_page, corpus_files({"ant": 50, "bee": 50, "test": 2})
    folder = write_files(
        tmp_path / "archive", {f"{'' if 'test' in name else 'train/'}{name}": files[name] for name in files}
    )
    page.get_by_label("Choose a folder").set_input_files(folder)
    sees(page, "Found 100 pictures in 2 categories")
    assert axe_findings(page.main_frame) == []
    page.get_by_label("Folders that name the categories").select_option(label="test, train")
    sees(page, "train (100)")
    press(page, "Cancel")
    sees(page, "Cancelled.")
    assert counts(engine) == {}
    page.get_by_label("Choose a folder").set_input_files(folder)
    press(page, "Import")
    sees(page, "Crafted 0 of 100 pictures")

    press(page, "2 unsorted pictures", "link")
    (labels := tmp_path / "labels.csv").write_text("id,split,kind\ntest/0,a,кот\ntest/1,a,кот", "cp1251")
    page.get_by_label("CSV file").set_input_files(labels)
    press(page, "Import labels")
    page.get_by_label("Which of these reads correctly?").select_option(label="кот (Cyrillic)")
    sees(page, "not in UTF-8")
    press(page, "Import labels")
    page.get_by_label("Column of categories").select_option(label="kind, as in кот")
    press(page, "Import labels")
    sees(page, "Labelled 2")
    assert counts(engine) == {"ant": 50, "bee": 50, "кот": 2}

    stock_without_noise(engine)
    add_site(engine, ["shop.test"])
    press(page, "Categories", "link")
    sees(page, "Needs 4 more pictures")
    page.get_by_role("link", name="ant 50").click()
    sees(page, "50 serving")
    press(page, "Delete the category")
    sees(page, "shop.test")
    assert axe_findings(page.main_frame) == []
    press(page, "Make the change")
    sees(page, "Deleted the category ant")


def test_an_archive_is_asked_about_and_sent_again_only_if_the_server_lost_it(corpus_page, engine, data_dir):
    page, archive = corpus_page, write_legacy_zip(data_dir / "a.zip", ["猫/1.png", "ソファ/2.png"], "cp932")
    page.get_by_label("Choose files").set_input_files(archive)
    page.get_by_label("Which of these reads correctly?").select_option(label="猫 (Japanese)")
    sees(page, "not in UTF-8")
    [kept] = (data_dir / "uploads").iterdir()
    kept.unlink()
    press(page, "Continue")
    sees(page, "Added 2")
    assert (counts(engine), list(kept.parent.iterdir())) == ({"ソファ": 1, "猫": 1}, [])
