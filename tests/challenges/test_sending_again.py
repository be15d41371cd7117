"""A request whose reply was lost gets the same reply again, and nothing more."""

import pytest

from captcha_server.challenges.traffic import totals
from tests.support.visits import Visit, solved

KEY = {"retry_key": "a random text of the widget's"}
SPENT = {"error": "already-answered"}


@pytest.mark.settings(proof_hashes=1, proof_seconds=0)
@pytest.mark.parametrize(
    ("path", "counted"), [("answer", "passes"), ("proof-answer", "proofs"), ("free-pass", "free_passes")]
)
def test_a_pass_sent_again_is_the_same_token(each_database, visit, engine, app, advance_clock, path, counted):
    visit = Visit.to_new_site(engine, app, puzzle="auto")
    if path == "answer":
        grid = visit.grid()
        body = {"challenge": grid["id"], "selected": visit.right(grid)}
    else:
        body = solved(visit.ask("proof", **visit.work())) if path == "proof-answer" else visit.work()
    first = visit.ask(path, **body, **KEY)
    assert visit.verify(first["token"])["success"]
    advance_clock(30)
    assert visit.at("203.0.113.1").ask(path, **body, **KEY) == {"token": first["token"], "expires_in": 90}
    assert visit.verify(first["token"])["error-codes"] == ["already-seen-response"]
    for other in ({}, {"retry_key": "another"}, KEY | {"protocol": "turnstile"}):
        assert visit.ask(path, **body, **other) == SPENT
    advance_clock(90)
    assert visit.ask(path, **body, **KEY) == {"error": "expired-challenge"}
    app.extensions["install"].flow.counters.flush()
    with engine.connect() as connection:
        assert totals(connection, hours=2)[counted] == 1


def test_a_wrong_answer_cannot_be_mended_under_its_key(visit):
    grid = visit.grid()
    wrong = visit.answer(grid, rightly=False, **KEY)
    assert visit.answer(grid, **KEY) == SPENT
    assert visit.answer(grid, rightly=False, **KEY) == wrong
    assert ["id" in visit.grid(history=wrong["history"]) for _ in range(2)] == [True, False]


def test_a_step_up_in_between_does_not_change_the_reply(visit, advance_clock):
    grid = visit.grid()
    passed = visit.answer(grid, **KEY)
    assert [visit.grid() for _ in range(6)][-1]["steps"] == 2
    assert visit.answer(grid, **KEY) == passed


@pytest.mark.settings(proof_hashes=10**5, proof_seconds=0)
def test_a_wrong_proof_stays_spent(visit):
    junk = {"puzzle": visit.ask("proof", **visit.work())["id"], "solution": list(range(8))} | KEY
    assert [visit.ask("proof-answer", **junk) for _ in range(2)] == [{"error": "wrong-solution"}, SPENT]
