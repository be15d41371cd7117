import pytest

from captcha_server.challenges import proof_of_work
from captcha_server.challenges.difficulty import DIFFICULTIES
from tests.support.visits import Visit, solved

pytestmark = pytest.mark.settings(proof_hashes=8, proof_seconds=20)


@pytest.fixture(autouse=True)
def costly_checks(monkeypatch):
    """Counts Argon2 hashes, and gives them little memory. The browser tests use the real amount."""
    calls, real = [], proof_of_work.hash_secret_raw
    monkeypatch.setattr(proof_of_work, "ARGON2_KIB", 64)
    monkeypatch.setattr(
        proof_of_work, "hash_secret_raw", lambda *given, **named: calls.append(1) or real(*given, **named)
    )
    return calls


def begin(visit):
    return visit.ask("proof", **visit.work())


def test_work_and_a_wait_earn_one_token_that_names_its_route(
    each_database, visit, advance_clock, costly_checks
):
    work = solved(begin(visit))
    costly_checks.clear()
    assert visit.ask("proof-answer", **work) == {"error": "too-soon"}
    advance_clock(20)
    for elsewhere in ({"origin": "example.org"}, visit.work()):
        assert visit.ask("proof-answer", **work | elsewhere) == {"error": "invalid-challenge"}
    assert not costly_checks
    assert visit.verify(visit.ask("proof-answer", **work)["token"])["route"] == "proof"
    assert visit.ask("proof-answer", **work) == {"error": "already-answered"}
    assert len(costly_checks) == 8


@pytest.mark.settings(proof_hashes=10**5, proof_seconds=0)
def test_junk_costs_the_server_one_hash_a_puzzle_and_uses_no_quota(visit, costly_checks):
    for number in range(8):
        junk = {"puzzle": begin(visit)["id"], "solution": list(range(8))}
        assert visit.ask("proof-answer", **junk) == {"error": "wrong-solution"}
        assert visit.ask("proof-answer", **junk) == {"error": "already-answered"}
        assert len(costly_checks) <= number + 2  # One junk number in 12,500 is lucky.


def test_quotas_hold_for_saved_up_proofs_and_refill(visit, engine, app, advance_clock):
    strict, level = Visit.to_new_site(engine, app, difficulty="strict"), DIFFICULTIES["strict"]
    clients = [strict] * 4 + [strict.at(f"10.0.{number}.1") for number in range(level.proofs_a_site)]
    saved = [solved(begin(client)) for client in clients]
    advance_clock(20)
    passed = ["token" in strict.at("203.0.113.9").ask("proof-answer", **work) for work in saved]
    assert passed[:4] == [True] * level.proofs_a_client + [False]
    assert sum(passed) == level.proofs_a_site
    assert begin(strict.at("10.1.1.1")) == {"error": "quota-spent"}
    assert "id" in begin(visit)
    advance_clock(3600 / level.proofs_a_client)
    assert "id" in begin(strict)


@pytest.mark.parametrize("address", ["2001:db8:0:{:x}::1", "198.51.100.{}"])
def test_one_network_cannot_use_up_the_sites_quota(visit, advance_clock, address):
    level = DIFFICULTIES["normal"]
    saved = [solved(begin(visit.at(address.format(number)))) for number in range(level.proofs_a_network + 2)]
    advance_clock(20)
    assert sum("token" in visit.ask("proof-answer", **work) for work in saved) == level.proofs_a_network
    assert begin(visit.at(address.format(200))) == {"error": "quota-spent"}
    assert "id" in begin(visit)
