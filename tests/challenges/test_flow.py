import pytest
from hypothesis import given
from hypothesis import strategies as st
from sqlalchemy import func, select, text

from captcha_server.challenges.sites import add_site, change_site, parse_hostname, remove_site
from captcha_server.challenges.tickets import Seal, Token
from captcha_server.challenges.visitors import Visitor
from captcha_server.corpus.editing import remove_sources
from captcha_server.db.schema import buckets, sources, spent, tiles
from captcha_server.pool.supplies import DEMO
from captcha_server.settings import read_settings
from captcha_server.web import create_app
from tests.support.pools import add_pictures, rows, stock_plain_scenes, stock_without_noise
from tests.support.postgres import fresh_database
from tests.support.visits import Visit
lazy from captcha_server.scenes.names import OBJECTS, questions

HOST = "example.com"


def test_only_the_exact_answer_passes_and_a_wrong_one_spends_the_challenge(each_database, visit):
    for spoil in (lambda right: right[1:], lambda right: list(range(9)), lambda right: []):
        grid = visit.grid()
        assert "token" not in visit.answer(grid, selected=spoil(visit.right(grid)))
        assert visit.answer(grid) == {"error": "already-answered"}
    assert visit.verify(visit.token())["hostname"] == HOST


def test_puzzles_and_challenges_expire(visit, settings, advance_clock):
    grid, work = visit.grid(), visit.work()
    advance_clock(settings.challenge_seconds)
    assert visit.answer(grid) == {"error": "expired-challenge"}
    advance_clock(60)
    assert visit.ask("challenge", **work) == {"error": "expired-challenge"}


def test_a_challenge_is_bound_to_its_site_and_hostname(visit, engine):
    other, _ = add_site(engine, [HOST])
    grid, work = visit.grid(), visit.work()
    for elsewhere in ({"sitekey": other.sitekey}, {"origin": "example.org"}):
        assert visit.answer(grid, **elsewhere) == {"error": "invalid-challenge"}
        assert visit.ask("challenge", **work, **elsewhere) == {"error": "invalid-challenge"}
    assert "task" in visit.ask("puzzle", origin=f"www.{HOST}")
    for hostname in ("notexample.com", "example.com.evil.test", "com", "localhost"):
        assert visit.ask("puzzle", origin=hostname) == {"error": "hostname-not-allowed"}


def test_another_site_can_neither_use_nor_spend_a_token(each_database, visit, engine):
    other, other_secret = add_site(engine, [HOST])
    token = visit.token()
    assert visit.verify(token, secret=other_secret)["error-codes"] == ["invalid-input-response"]
    assert visit.verify(token, sitekey=other.sitekey)["error-codes"] == ["sitekey-secret-mismatch"]
    assert visit.verify(token, sitekey=visit.asking["sitekey"])["success"]


def test_no_ticket_passes_for_another_kind_and_its_length_tells_nothing(visit):
    grids = [visit.at(f"192.0.2.{number}").grid() for number in range(30)]
    assert len({len(grid["id"]) for grid in grids}) == 1
    history = visit.answer(grids[1], rightly=False)["history"]
    for ticket in (grids[0]["id"], grids[0]["next"]["id"], history):
        assert visit.verify(ticket)["error-codes"] == ["invalid-input-response"]
    assert visit.answer(grids[0], challenge=visit.token()) == {"error": "invalid-challenge"}


def test_removed_sites_and_sources_leave_service_at_once(each_database, visit, engine):
    token, work = visit.token(), visit.work()
    remove_sources(engine, "ant")
    for path in ("challenge", "proof"):
        assert visit.ask(path, **work) == {"error": "pool-empty"}
    remove_site(engine, visit.asking["sitekey"])
    assert visit.verify(token)["error-codes"] == ["invalid-input-secret"]


def test_showings_are_counted_and_only_stale_rows_forgotten(each_database, visit, app, engine, advance_clock):
    for seconds, kept in ((0, 2), (200, 4), (1000, 2)):
        advance_clock(seconds)
        visit.at(f"192.0.{kept + seconds // 10}.1").token()
        app.extensions["install"].flow.counters.flush()
        assert len(rows(engine, select(spent))) == kept
        assert len(rows(engine, select(buckets))) == 3
    for count in (tiles.c.showings, sources.c.showings, sources.c.reveals):
        assert rows(engine, select(func.sum(count))) == [(27,)]


def test_a_site_gets_scenes_until_its_own_pictures_serve_unless_it_chose_scenes(engine, app):
    stock_plain_scenes(engine)
    own, scenes = (Visit.to_new_site(engine, app, pictures=pictures) for pictures in ("own", "scenes"))
    grid = own.grid(languages=["xx", "ru"])
    assert (grid["language"], grid["question"]) == ("ru", questions(grid["category"])["ru"])
    add_pictures(engine, {"ant": 6, "bee": 6})
    stock_without_noise(engine)
    assert own.grid()["category"] in ("ant", "bee")
    assert scenes.grid()["category"] in OBJECTS


def test_a_category_falls_back_to_the_operators_name(each_database, visit, cli):
    for category, name in (("ANT", "formiga"), ("bee", "abelha")):
        cli("corpus", "translate", category, f"pt_BR={name}", "de=Insekt")
        assert cli("corpus", "translate", category, "de=").stdout.split() == ["pt-br", name]
    translated, untranslated = visit.grid(languages=["pt-br", "pt"]), visit.grid(languages=["de"])
    assert (translated["category"] in {"formiga", "abelha"}, translated["language"]) == (True, "pt-br")
    assert (untranslated["category"] in {"ant", "bee"}, untranslated["language"]) == (True, None)
    assert "not a language tag" in cli("corpus", "translate", "ant", "German=Ameise", fails=True).stderr
    assert "LANGUAGE=NAME" in cli("corpus", "translate", "ant", "Ameise", fails=True).stderr


def test_a_ticket_keeps_its_fields_apart_and_no_edit_of_it_opens(engine):
    seal = Seal(engine, Token)

    @given(
        st.integers(0, 300), st.integers(0, 2), st.text(max_size=3), st.text("a&=|.,\0"), st.text("a&=|.,\0")
    )
    def check(place, cut, inserted, action, cdata):
        sealed, ticket = seal.issue(
            Visitor("site", HOST, None), 0, 1, route="grid", action=action, cdata=cdata
        )
        edited = sealed[:place] + inserted + sealed[place + cut :]
        assert seal.open(sealed) == ticket
        assert seal.open(edited) == (ticket if edited == sealed else None)

    check()


@pytest.mark.parametrize(
    ("typed", "hostname"),
    [
        (" Example.COM. ", HOST),
        ("https://example.com:8443/login?next=/", HOST),
        ("localhost:3000", "localhost"),
        ("Bücher.example", "xn--bcher-kva.example"),
        ("faß.example", "xn--fa-hia.example"),
        ("http://[::1]:8000", "::1"),
        ("my_host", "my_host"),
    ],
)
def test_hostnames_are_read_as_browsers_report_them(typed, hostname):
    assert parse_hostname(typed) == hostname


def test_the_demo_shows_no_private_picture(visit, engine):
    demo = Visit(engine, visit.post, "demo", "")
    assert demo.ask("puzzle") == {"error": "pool-empty"}
    stock_plain_scenes(engine, DEMO)
    assert {demo.at(f"10.0.{number}.1").grid()["category"] for number in range(20)} <= set(OBJECTS)


def test_private_pictures_get_the_terms_of_the_strictest_site_that_relies_on_them(engine, app):
    stock_plain_scenes(engine)
    easy = Visit.to_new_site(engine, app, difficulty="easy")
    strict, _ = add_site(engine, ["bank.example"], difficulty="strict")
    assert easy.grid()["steps"] == 1
    add_pictures(engine, {"ant": 6, "bee": 6})
    stock_without_noise(engine)
    assert easy.answer(easy.grid())["unfinished"]
    change_site(engine, strict.sitekey, pictures="scenes")
    assert "token" in easy.answer(easy.grid())


def test_visitors_carry_on_after_postgresql_drops_its_connections(postgres, monkeypatch):
    monkeypatch.setenv("CAPTCHA_DATABASE_URL", fresh_database(postgres))
    app = create_app(read_settings())
    engine = app.extensions["install"].engine
    stock_plain_scenes(engine)
    visit = Visit.to_new_site(engine, app)
    token = visit.token()
    others = "FROM pg_stat_activity WHERE datname = current_database() AND pid != pg_backend_pid()"
    assert rows(engine, text(f"SELECT pg_terminate_backend(pid, 5000) {others}"))
    assert [visit.verify(token)["success"] for _ in range(2)] == [True, False]
    app.extensions["install"].flow.counters.flush()
