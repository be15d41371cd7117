import time

import pytest
from hypothesis import given
from hypothesis import strategies as st
from sqlalchemy import func, select

from captcha_server.challenges.gate import Gate
from captcha_server.challenges.refusals import RefusedError
from captcha_server.challenges.sites import add_site, parse_hostname, remove_site
from captcha_server.challenges.tickets import Seal, Ticket
from captcha_server.corpus.removal import remove_sources
from captcha_server.corpus.starter import ARTWORK, ensure_starter_corpus
from captcha_server.db.schema import sources, spent, tiles
from tests.support.pools import add_pictures, right_answer, rows, stock_without_noise

HOST = "example.com"


class Visit:
    def __init__(self, engine, settings):
        self.engine, self.gate = engine, Gate(engine, settings)
        site, self.secret = add_site(engine, [HOST, "example.org"])
        self.sitekey = site.sitekey

    def issue(self):
        challenge = self.gate.issue(self.sitekey, HOST)
        return challenge.id, right_answer(self.engine, challenge.category, challenge.tiles)

    def token(self):
        return self.gate.answer(self.sitekey, HOST, *self.issue()).token


@pytest.fixture
def visit(each_database, engine, settings):
    add_pictures(engine, {"ant": 7, "bee": 7})
    stock_without_noise(engine)
    visit = Visit(engine, settings)
    yield visit
    visit.gate.ledger.flush()


def refused(reason):
    return pytest.raises(RefusedError, match=f"^{reason}$")


def advance_clock(monkeypatch, seconds):
    later = time.time() + seconds
    monkeypatch.setattr(time, "time", lambda: later)


def test_only_the_exact_answer_passes_and_a_wrong_one_spends_the_challenge(visit):
    for spoil in (lambda right: right[1:], lambda right: range(9), lambda right: []):
        challenge, right = visit.issue()
        assert visit.gate.answer(visit.sitekey, HOST, challenge, spoil(right)) is None
        with refused("already-answered"):
            visit.gate.answer(visit.sitekey, HOST, challenge, right)
    assert visit.gate.verify(visit.secret, visit.token()).hostname == HOST


def test_challenges_and_tokens_expire(visit, settings, monkeypatch):
    challenge, token = visit.issue(), visit.token()
    advance_clock(monkeypatch, settings.token_seconds)
    with refused("expired-input-response"):
        visit.gate.verify(visit.secret, token)
    advance_clock(monkeypatch, settings.challenge_seconds - settings.token_seconds)
    with refused("expired-challenge"):
        visit.gate.answer(visit.sitekey, HOST, *challenge)


def test_a_challenge_is_bound_to_its_site_and_hostname(visit, engine):
    other, _ = add_site(engine, [HOST])
    challenge = visit.issue()
    for sitekey, hostname in ((other.sitekey, HOST), (visit.sitekey, "example.org")):
        with refused("invalid-challenge"):
            visit.gate.answer(sitekey, hostname, *challenge)
    assert visit.gate.issue(visit.sitekey, f"www.{HOST}")
    for hostname in ("notexample.com", "example.com.evil.test", "com", "localhost"):
        with refused("hostname-not-allowed"):
            visit.gate.issue(visit.sitekey, hostname)


def test_another_site_can_neither_use_nor_spend_a_token(visit, engine):
    other, other_secret = add_site(engine, [HOST])
    token = visit.token()
    with refused("invalid-input-response"):
        visit.gate.verify(other_secret, token)
    with refused("sitekey-secret-mismatch"):
        visit.gate.verify(visit.secret, token, other.sitekey)
    assert visit.gate.verify(visit.secret, token, visit.sitekey)


def test_a_challenge_id_is_no_token_and_its_length_tells_nothing(visit):
    ids = [visit.issue()[0] for _ in range(30)]
    assert len(set(map(len, ids))) == 1
    with refused("invalid-input-response"):
        visit.gate.verify(visit.secret, ids[0])
    with refused("invalid-challenge"):
        visit.gate.answer(visit.sitekey, HOST, visit.token(), [])


def test_removed_sites_and_sources_leave_service_at_once(visit, engine):
    token = visit.token()
    remove_sources(engine, "ant")
    with refused("pool-empty"):
        visit.issue()
    remove_site(engine, visit.sitekey)
    with refused("invalid-input-secret"):
        visit.gate.verify(visit.secret, token)


def test_showings_are_counted_and_only_long_expired_nonces_forgotten(visit, engine, monkeypatch):
    for seconds, kept in ((0, 1), (200, 2), (1000, 1)):
        advance_clock(monkeypatch, seconds)
        visit.token()
        visit.gate.ledger.flush()
        assert len(rows(engine, select(spent))) == kept
    for table in (tiles, sources):
        assert rows(engine, select(func.sum(table.c.showings))) == [(27,)]


def test_the_starter_corpus_serves_real_hostnames_only_by_choice(engine, settings):
    ensure_starter_corpus(engine)
    stock_without_noise(engine)
    gate = Gate(engine, settings)

    def asked(*hostnames, allow_starter=False):
        return gate.issue(add_site(engine, hostnames, allow_starter)[0].sitekey, hostnames[0]).category

    assert {asked("localhost"), asked("::1", "127.0.0.1"), asked(HOST, allow_starter=True)} <= set(ARTWORK)
    for hostnames in ([HOST], ["localhost", HOST]):
        with refused("pool-empty"):
            asked(*hostnames)
    add_pictures(engine, {"ant": 6, "bee": 6})
    stock_without_noise(engine)
    assert {asked("localhost"), asked(HOST)} <= {"ant", "bee"}


@given(st.integers(0, 300), st.integers(0, 2), st.text(max_size=3))
def test_no_edit_of_a_ticket_opens(place, cut, inserted):
    seal, ticket = Seal("A" * 43), Ticket("site", HOST, 0, 1, "")
    text = seal.close(ticket)
    edited = text[:place] + inserted + text[place + cut :]
    assert seal.open(edited) == (ticket if edited == text else None)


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
