import pytest

from captcha_server.challenges.sites import change_site
from captcha_server.corpus.editing import remove_sources
from tests.support.visits import Visit, hashes, solved

pytestmark = pytest.mark.usefixtures("advance_clock")

RECAPTCHA, TURNSTILE = "/recaptcha/api/siteverify", "/turnstile/v0/siteverify"
V3 = {"protocol": "recaptcha-v3", "action": "account/sign_in"}
GRID_REQUIRED = {"error": "grid-required"}


@pytest.fixture
def auto(visit, engine, app):
    return Visit.to_new_site(engine, app, puzzle="auto")


def v3_verdict(visit):
    verdict = visit.verify(visit.free_pass(**V3), RECAPTCHA)
    return verdict["success"], verdict["score"]


def test_a_calm_visitor_gets_one_token_for_four_times_the_work(each_database, auto):
    offer, declined = auto.ask("puzzle"), auto.ask("puzzle", decline_free=True)
    assert [(each["free"], hashes(each["task"])) for each in (offer, declined)] == [(True, 256), (False, 64)]
    assert auto.ask("free-pass", **solved(declined["task"])) == GRID_REQUIRED
    verdict = auto.verify(auto.ask("free-pass", **solved(offer["task"]))["token"], RECAPTCHA)
    assert (verdict["success"], verdict["route"], "score" in verdict) == (True, "free", False)
    assert auto.ask("free-pass", **solved(offer["task"])) == {"error": "already-answered"}


def test_an_always_site_gives_no_token_without_a_grid(visit):
    assert visit.free_pass() is None
    assert visit.ask("free-pass", **solved(visit.ask("puzzle", **V3)["task"])) == GRID_REQUIRED
    for path in ("/siteverify", RECAPTCHA, TURNSTILE):
        verdict = visit.verify(visit.free_pass(**V3), path)
        assert (verdict["success"], verdict["error-codes"]) == (False, ["grid-required"])


def test_saved_up_work_buys_no_more_passes_but_still_buys_a_grid(each_database, auto):
    saved = [auto.work() for _ in range(10)]
    assert ["token" in auto.ask("free-pass", **work) for work in saved] == [True] * 8 + [False] * 2
    assert "token" in auto.answer(auto.ask("challenge", **saved[-1]))
    assert [bool(auto.free_pass()) for _ in range(9)] == [True] * 8 + [False]


def test_passes_come_back_with_time_and_each_site_has_its_own(auto, engine, app, advance_clock):
    while auto.free_pass():
        pass
    assert Visit.to_new_site(engine, app, puzzle="auto").free_pass()
    advance_clock(600)
    assert [bool(auto.free_pass()) for _ in range(2)] == [True, False]


@pytest.mark.parametrize("address", ["2001:db8:0:{:x}::1", "198.51.100.{}"])
def test_a_network_has_32_passes_and_cannot_use_up_its_sites(auto, address):
    assert sum(bool(auto.at(address.format(number)).free_pass()) for number in range(130)) == 32
    assert auto.free_pass()


def test_a_client_or_a_network_that_fails_gets_grids(auto, visit):
    for expected in (True, False):
        visit.answer(visit.grid(), rightly=False)
        assert auto.ask("puzzle")["free"] == expected
    neighbour = auto.at("192.0.2.200")
    assert neighbour.free_pass()
    for number in range(10, 17):
        auto.at(f"192.0.2.{number}").grid()
    assert not neighbour.free_pass()


def test_an_empty_pool_gives_no_free_pass(auto, engine):
    work = auto.work()
    remove_sources(engine, "ant")
    assert auto.ask("free-pass", **work) == {"error": "pool-empty"}


def test_a_v3_score_falls_as_its_client_repeats_and_success_ends_with_the_free_passes(each_database, auto):
    for _ in range(10):
        auto.free_pass(**V3)  # Tokens that are never verified cost nothing.
    assert [v3_verdict(auto) for _ in range(9)] == [(True, 0.9)] * 4 + [(True, 0.7)] * 4 + [(False, 0.1)]
    assert not auto.free_pass()


def test_a_v3_reply_has_its_action_and_works_once(auto):
    token = auto.free_pass(**V3)
    assert auto.verify(token, RECAPTCHA)["action"] == "account/sign_in"
    assert auto.verify(token, RECAPTCHA) == {"success": False, "error-codes": ["timeout-or-duplicate"]}
    assert "action" not in auto.verify(auto.free_pass(protocol="recaptcha-v3"), RECAPTCHA)
    assert "score" not in auto.verify(auto.free_pass(**V3))
    assert auto.verify(auto.token(**V3), RECAPTCHA)["score"] == 0.9


def test_a_v3_token_is_judged_by_the_site_as_it_is_when_verified(auto, engine):
    token = auto.free_pass(**V3)
    change_site(engine, auto.asking["sitekey"], puzzle="always")
    assert not auto.verify(token, RECAPTCHA)["success"]


@pytest.mark.settings(free_passes=20)
def test_v3_shares_the_sites_allowance_and_gets_what_comes_back_while_others_get_grids(auto, advance_clock):
    crowd = [auto.at(f"10.0.{number}.1") for number in range(11)]
    assert [v3_verdict(client) for client in crowd] == [(True, 0.9)] * 10 + [(False, 0.3)]
    advance_clock(180)
    assert not auto.free_pass()
    assert v3_verdict(auto) == (True, 0.9)
